"""Reading the text of jobs for a search, a bounded number of bytes at a time."""

from functools import cache
from typing import NamedTuple

from sqlalchemy import func, select

from queuety.model.faults import Fault
from queuety.model.search import Search
from queuety.store.sql import OneOf
from queuety.store.tables import failures, jobs
from queuety.store.transaction import Transaction

_BYTES_AT_ONCE = 8 << 20

_texts = (jobs.c.error, jobs.c.result, jobs.c.payload)
_of_failures = select(func.sum(func.length(failures.c.message))).where(
    failures.c.job_id == jobs.c.id
)
_SIZE = sum(
    (func.coalesce(func.length(it), 0) for it in _texts),
    func.coalesce(_of_failures.scalar_subquery(), 0),
)

_TEXTS = select(jobs.c.id, jobs.c.handler, *_texts).where(OneOf(jobs.c.id, "ids"))
_FAILURES = select(failures.c.job_id, failures.c.type_name, failures.c.message).where(
    OneOf(failures.c.job_id, "ids")
)


class Searched(NamedTuple):
    matches: list[int]
    unread: list[int]
    size: int  # of what was read, in bytes


def search_some(tx: Transaction, search: Search, newest_first: list[int]) -> Searched:
    """Search as many of these jobs as fit in memory together, and at least one."""
    last = tx.engine.job_past_total(tx, newest_first, _SIZE, _BYTES_AT_ONCE) or 0
    ids = [it for it in newest_first if it >= last]
    is_in_text = cache(search.is_in_text)  # handlers and errors repeat
    failed = tx.rows(_FAILURES, ids=ids)
    matches = {job_id for job_id, *fault in failed if is_in_text(str(Fault(*fault)))}
    size = sum(len(message) for *_, message in failed)
    for job_id, handler, error, result, payload in tx.rows(_TEXTS, ids=ids):
        size += len(error or "") + len(result or b"") + len(payload)
        if (
            is_in_text(handler)
            or is_in_text(error)
            or search.is_in_json(result)
            or search.is_in_payload(payload)
        ):
            matches.add(job_id)
    return Searched([it for it in ids if it in matches], newest_first[len(ids) :], size)
