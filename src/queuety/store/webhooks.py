"""The webhooks. A delivery is queued in the transaction of its event, so that none is lost."""

from collections.abc import Iterable, Sequence

from msgspec import json
from msgspec.structs import replace
from sqlalchemy import delete, insert, select

from queuety.model.changes import Change
from queuety.model.errors import NotFound, OptionError
from queuety.model.owners import Owner
from queuety.model.statuses import State
from queuety.model.webhooks import News, Webhook, news_of
from queuety.store import owned
from queuety.store.rows import send_rows
from queuety.store.sql import Blob, Param, now
from queuety.store.tables import webhooks
from queuety.store.transaction import Transaction

_ALL = select(webhooks.c.id, webhooks.c.definition, now).order_by(webhooks.c.id)
_ADD = insert(webhooks).values(definition=Blob("definition"))
_REMOVE = delete(webhooks).where(webhooks.c.id == Param("id"))


def add(tx: Transaction, new: Webhook) -> int:
    for it in every(tx):
        if (it.event, it.url) == (new.event, new.url):
            raise OptionError(f"webhook {it.id} already sends {it.event} to that URL")
    return tx.add(_ADD, definition=json.encode(new))


def every(tx: Transaction) -> list[Webhook]:
    return [_webhook(row_id, stored) for row_id, stored, _ in tx.rows(_ALL)]


def remove(tx: Transaction, webhook_id: int) -> None:
    if not tx.execute(_REMOVE, id=webhook_id):
        raise NotFound(f"there is no webhook {webhook_id}")


def cancellations(tx: Transaction, webhook_id: int) -> tuple[list[Change], bool]:
    """Of its undelivered messages, with whether that is all of them."""
    return owned.sweep(tx, frozenset({Owner.WEBHOOK}), webhook_id, lambda job: State.CANCELLED)


def queue_deliveries(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    if changes[0].job.has_listeners:
        tell(tx, (news for change in changes for news in news_of(change)))
    return ()


def tell(tx: Transaction, news: Iterable[News]) -> None:
    if happened := list(news):
        for row_id, stored, clock in tx.rows(_ALL):
            it = _webhook(row_id, stored)
            send_rows(tx, [it.delivery(each, clock) for each in happened if each.topic == it.event])


def _webhook(row_id: int, stored: bytes) -> Webhook:
    return replace(json.decode(stored, type=Webhook), id=row_id)
