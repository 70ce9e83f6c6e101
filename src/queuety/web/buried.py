"""Buried jobs by their cause, and acting on a selection or a group."""

from queuety.client import Queuety
from queuety.model.errors import JobStateError, OptionError
from queuety.model.text import plural
from queuety.store import buried, endings, records
from queuety.store.transaction import Transaction
from queuety.web.asked import PAGE, Asked, Facts
from queuety.worker.chores import in_pages

_GROUPS, _JOBS_OF_EACH = 20, 3


def listing(tx: Transaction, asked: Asked) -> Facts:
    """Pages of groups with a few jobs each, or pages of one group's jobs."""
    key, skip, is_thorough = asked.text("group"), asked.number("skip", 0), bool(asked.text("all"))
    found = buried.groups(tx, is_bounded=not is_thorough)
    causes = [cause for cause in found.by_cause if not key or cause.key == key]
    if key:
        shown = {it: found.by_cause[it][skip : skip + PAGE] for it in causes}
        following, end = skip + PAGE, sum(len(found.by_cause[it]) for it in causes)
    else:
        shown = {it: found.by_cause[it][:_JOBS_OF_EACH] for it in causes[skip : skip + _GROUPS]}
        following, end = skip + _GROUPS, len(causes)
    jobs = records.summaries(tx, [grave.job_id for graves in shown.values() for grave in graves])
    return {
        "key": key,
        "buried": found,
        "shown": shown,
        "jobs": {job.id: job for job in jobs},
        "following": following if following < end else None,
        "is_still": is_thorough,
    }


def retry(client: Queuety, asked: Asked) -> str:
    ids = _chosen(client, asked)
    retried = in_pages(client._open(), endings.retry_all, ids)
    if retried == len(ids):
        return f"retried {plural(retried, 'job')}"
    advice = "for one that is still buried, its own Retry button gives the reason"
    raise JobStateError(f"retried {retried:,} of {plural(len(ids), 'job')}; {advice}")


def delete(client: Queuety, asked: Asked) -> str:
    deleted = in_pages(client._open(), endings.delete_all, _chosen(client, asked))
    return f"deleted {plural(deleted, 'job')}"


def _chosen(client: Queuety, asked: Asked) -> list[int]:
    if key := asked.text("group"):
        return client._open().read(buried.members, key, asked.number("buried_by"))
    if ids := asked.numbers("job"):
        return ids
    raise OptionError("no job is selected")
