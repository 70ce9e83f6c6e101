"""Retrying or deleting many buried jobs: a selection, a cause's, or a batch's."""

from collections.abc import Sequence

from queuety.client import Queuety
from queuety.model.errors import JobStateError, OptionError
from queuety.model.text import plural, shortened
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import manual_actions
from queuety.store.reports import action_impact, buried_groups
from queuety.store.reports.buried_groups import Burial
from queuety.supervisor.maintenance.cleanup import in_pages
from queuety.web.actions.confirmation import confirm, described_retry, listed, side_effects_text
from queuety.web.request_params import RequestParams

_TAKEN_MEANWHILE = "the rest were retried or removed meanwhile"


def retry_selected(client: Queuety, params: RequestParams) -> str:
    def retry(tx: Transaction) -> tuple[int, int]:
        ids = _lock_all(tx, selected)
        if runs := action_impact.runs_retried_with(tx, ids):
            confirm(params, f"Retry {listed('job', ids)}?{described_retry(runs)}")
        return _retry(tx, selected)

    selected = _selected(params)
    return _retried([client._open().write(retry)], len(selected))


def delete_selected(client: Queuety, params: RequestParams) -> str:
    def delete(tx: Transaction) -> tuple[int, int]:
        ids = _lock_all(tx, selected)
        effects = side_effects_text(action_impact.of_ending(tx, ids), len(ids))
        question = f"Delete {plural(len(ids), 'job')} for good: {listed('job', ids)}?"
        confirm(params, question + effects)
        return _delete(tx, selected)

    selected = _selected(params)
    return _deleted([client._open().write(delete)], len(selected))


def retry_group(client: Queuety, params: RequestParams) -> str:
    burials, which = client._open().read(_group, params)
    runs = client._open().read(action_impact.runs_retried_with, [it.job_id for it in burials])
    confirm(params, f"Retry {which}?{described_retry(runs)}", about=burials)
    return _retried(in_pages(client._open(), _retry, burials), len(burials))


def delete_group(client: Queuety, params: RequestParams) -> str:
    burials, which = client._open().read(_group, params)
    effects = client._open().read(action_impact.of_ending, [it.job_id for it in burials])
    question = f"Delete {which}, for good?{side_effects_text(effects, len(burials))}"
    confirm(params, question, about=(burials, effects))
    return _deleted(in_pages(client._open(), _delete, burials), len(burials))


def _selected(params: RequestParams) -> list[Burial]:
    ticked = params.numbered("job-")
    if not ticked:
        raise OptionError("no job is selected")
    return [Burial(buried_at, job_id) for job_id, buried_at in ticked.items()]


def _lock_all(tx: Transaction, selected: Sequence[Burial]) -> list[int]:
    ids = buried_groups.lock_unchanged(tx, selected)
    if changed := sorted({it.job_id for it in selected}.difference(ids)):
        reason = f"someone has already retried or removed {listed('job', changed)}"
        raise JobStateError(f"nothing was done: {reason}")
    return ids


def _group(tx: Transaction, params: RequestParams) -> tuple[list[Burial], str]:
    """All of it, but no job that was buried after the page was drawn. With words for those jobs."""
    key, batch_id, drawn_at = (
        params.text("group"),
        params.number("batch", 0),
        params.number("drawn_at"),
    )
    found = buried_groups.groups(tx, is_bounded=False, key=key, batch_id=batch_id).by_cause
    burials = [it for each in found.values() for it in each if it.buried_at <= drawn_at]
    if not burials:
        raise JobStateError("nothing was done: those jobs have already been retried or removed")
    which = plural(len(burials), "buried job") + (f" of batch {batch_id}" if batch_id else "")
    if key:
        (cause,) = found
        which += f" that {cause.handler} ended with “{shortened(cause.error, 200)}”"
    return sorted(burials, key=lambda it: it.job_id), which


def _retry(tx: Transaction, burials: Sequence[Burial]) -> tuple[int, int]:
    """Return how many jobs were retried, and how many could not be."""
    ids = buried_groups.lock_unchanged(tx, burials)
    retried = manual_actions.retry_all(tx, ids)
    return retried, len(ids) - retried


def _delete(tx: Transaction, burials: Sequence[Burial]) -> tuple[int, int]:
    """Return how many jobs were deleted, and how many others that cancelled."""
    ids = buried_groups.lock_unchanged(tx, burials)
    cancelled = action_impact.of_ending(tx, ids).cancelled
    return manual_actions.delete_all(tx, ids), cancelled


def _retried(pages: list[tuple[int, int]], wanted: int) -> str:
    retried, refused = map(sum, zip(*pages, strict=True))
    if retried == wanted:
        return f"retried {plural(retried, 'job')}"
    advice = "for one that is still buried, its own Retry button gives the reason"
    rest = advice if refused else _TAKEN_MEANWHILE
    raise JobStateError(f"retried {retried:,} of {plural(wanted, 'job')}; {rest}")


def _deleted(pages: list[tuple[int, int]], wanted: int) -> str:
    deleted, cancelled = map(sum, zip(*pages, strict=True))
    others = f", which cancelled {plural(cancelled, 'other')}" if cancelled else ""
    if deleted == wanted:
        return f"deleted {plural(deleted, 'job')}{others}"
    raise JobStateError(
        f"deleted {deleted:,} of {plural(wanted, 'job')}{others}; {_TAKEN_MEANWHILE}"
    )
