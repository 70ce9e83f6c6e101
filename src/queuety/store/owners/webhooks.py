"""The webhooks. A delivery is queued in the transaction of its event, so that none is lost."""

from collections.abc import Iterable, Sequence

from msgspec import json
from msgspec.structs import replace
from sqlalchemy import delete, func, insert, literal, select, update

from queuety.model.errors import NotFound, OptionError, SettingsError, UnreadableRow
from queuety.model.jobs.encrypted_options import recode_text
from queuety.model.jobs.owners import Owner
from queuety.model.jobs.state_machine import Change
from queuety.model.jobs.states import LIVE, State
from queuety.model.stored_json import decode, encode_over
from queuety.model.times import MINUTE, micros
from queuety.model.webhooks import BACKOFF, ReceiverGone, Webhook, WebhookEvent, events_of
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks
from queuety.store.jobs.insert_and_delete import send_rows
from queuety.store.owners import owned_jobs
from queuety.store.sql.expressions import Blob, Param, now
from queuety.store.sql.tables import failures, force_index, jobs, webhooks
from queuety.store.workflows.encryption_check import has_old_worker

# A transaction that was under way as a webhook was removed may still queue deliveries for it. So
# its row stays for a while, and tells workers to cancel those.
_REMEMBERED = 60 * MINUTE

_DELIVERIES = frozenset({Owner.WEBHOOK})
_GONE = ReceiverGone.__name__
_TOO_LATE = "it was not delivered in a day and a half"

_is_it = webhooks.c.id == Param("id")
_is_live = webhooks.c.removed_at.is_(None)

_ALL = select(webhooks.c.id, webhooks.c.definition, now).where(_is_live).order_by(webhooks.c.id)
_ADD = insert(webhooks).values(definition=Blob("definition"))
_REMOVE = update(webhooks).where(_is_it, _is_live).values(removed_at=now)
_LOCK = select(webhooks.c.definition).where(_is_it, _is_live).with_for_update()
_REDEFINE = update(webhooks).where(_is_it).values(definition=Blob("definition"))
_REMOVED = select(webhooks.c.id).where(~_is_live)
_FORGET = delete(webhooks).where(_is_it, webhooks.c.removed_at < now - _REMEMBERED)
# Such a delivery has been buried before, and someone has asked for one more try.
_was_retried = (jobs.c.attempts >= jobs.c.max_attempts) | (
    func.substr(func.coalesce(jobs.c.error, literal("")), 1, len(_TOO_LATE)) == literal(_TOO_LATE)
)
# Without this check, a brief failure after a long pause would bury the whole backlog.
_has_old_failure = select(failures.c.id).where(
    failures.c.job_id == jobs.c.id, failures.c.failed_at < now - 60 * MINUTE
)
_FAILING_FOR_LONG = force_index(
    "open",
    select(jobs.c.id)
    .where(
        owned_jobs.is_open_job_of(_DELIVERIES, Param("id")),
        jobs.c.state != State.BURIED.value,
        _has_old_failure.exists(),
    )
    .limit(1),
)
_OVERDUE = force_index(
    "open",
    select(jobs.c.id)
    .where(
        owned_jobs.is_open_job_of(_DELIVERIES, Param("id")),
        jobs.c.state + 0 == State.BLOCKED.value,  # the sum rules out other indexes
        jobs.c.created_at < now - micros(sum(BACKOFF)),
        ~_was_retried,
    )
    .limit(1000),
)


def add(tx: Transaction, new: Webhook) -> int:
    for it in every(tx):
        if (it.event, it.url) == (new.event, new.url):
            advice = f", once you run `queuety webhook enable {it.id}`" * it.is_disabled
            raise OptionError(f"webhook {it.id} already sends {it.event} to that URL{advice}")
    if tx.keyring and has_old_worker(tx):
        raise SettingsError("a worker of queuety 0.1 is running, which cannot decrypt its secret")
    new = replace(new, secret=recode_text(new.secret, tx.keyring.encrypt))
    return tx.add(_ADD, definition=json.encode(new))


def set_disabled(tx: Transaction, webhook_id: int, is_disabled: bool) -> bool:
    """False if there is no such webhook."""
    for stored in tx.column(_LOCK, id=webhook_id):
        if isinstance(it := _webhook(0, stored), Webhook):
            definition = encode_over(replace(it, is_disabled=is_disabled), stored)
            tx.execute(_REDEFINE, id=webhook_id, definition=definition)
            return True
    return False


def every(tx: Transaction) -> list[Webhook]:
    """It leaves out any that cannot be read."""
    return [
        it
        for row_id, stored, _ in tx.rows(_ALL)
        if isinstance(it := _webhook(row_id, stored), Webhook)
    ]


def unreadable(tx: Transaction) -> list[tuple[int, str]]:
    """Each with the reason."""
    found = ((row_id, _webhook(row_id, stored)) for row_id, stored, _ in tx.rows(_ALL))
    return [(row_id, it) for row_id, it in found if isinstance(it, str)]


def remove(tx: Transaction, webhook_id: int) -> None:
    if not tx.execute(_REMOVE, id=webhook_id):
        raise NotFound(f"there is no webhook {webhook_id}")


def removed(tx: Transaction) -> list[int]:
    return tx.column(_REMOVED)


def undelivered_of_disabled(tx: Transaction, webhook_id: int) -> list[Change]:
    """Cancellations of some of its pending deliveries. Buried ones stay, to show the reason."""

    def required_state(state: State, part: int | None) -> State | None:
        return State.CANCELLED if state in LIVE else None

    reason = f"webhook {webhook_id} was disabled"
    return owned_jobs.change_states(tx, _DELIVERIES, webhook_id, required_state, reason).changes


def overdue(tx: Transaction, webhook_id: int) -> list[Change]:
    """Burials of some of the deliveries that the limit on failures has kept waiting too long."""
    ids = tx.column(_OVERDUE, id=webhook_id)
    locked, _ = locks.try_jobs(tx, ids if ids and tx.rows(_FAILING_FOR_LONG, id=webhook_id) else ())
    error = f"{_TOO_LATE}, since the receiver of webhook {webhook_id} kept failing"
    return [Change(job, State.BURIED, error=error) for job in locked if job.state is State.BLOCKED]


def cancellations(tx: Transaction, webhook_id: int) -> tuple[list[Change], bool]:
    """Of a removed webhook's undelivered messages, with whether that is all of them."""
    reason = f"webhook {webhook_id} was removed"
    changes, wait = owned_jobs.change_states(
        tx, _DELIVERIES, webhook_id, lambda *_: State.CANCELLED, reason
    )
    if is_complete := wait is None:
        tx.execute(_FORGET, id=webhook_id)
    return changes, is_complete


def queue_deliveries(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    if changes[0].job.has_listeners:
        queue_events(tx, (event for change in changes for event in events_of(change)))
    return ()


def disable_after_410(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    gone = {
        it.job.owner_id or 0
        for it in changes
        if it.fault and it.job.owner_kind is Owner.WEBHOOK and it.fault.type_name == _GONE
    }
    disabled = [it for it in sorted(gone) if set_disabled(tx, it, True)]
    return [change for it in disabled for change in undelivered_of_disabled(tx, it)]


def queue_events(tx: Transaction, events: Iterable[WebhookEvent]) -> None:
    if happened := list(events):
        for row_id, stored, clock in tx.rows(_ALL):
            if isinstance(it := _webhook(row_id, stored), Webhook) and not it.is_disabled:
                send_rows(tx, [it.delivery(e, clock) for e in happened if e.topic == it.event])


def _webhook(row_id: int, stored: bytes) -> Webhook | str:
    """Or why it cannot be read."""
    try:
        return replace(decode(stored, Webhook, "its definition"), id=row_id)
    except UnreadableRow as error:
        return str(error)
