"""The rows of the jobs table: adding and removing them."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from sqlalchemy import delete

from queuety.model.limits import home_of
from queuety.model.statuses import State
from queuety.model.submission import JobSpec
from queuety.model.times import micros, to_stored
from queuety.store import nudges
from queuety.store.engines.new_jobs import FIELDS, Head
from queuety.store.sql import OneOf
from queuety.store.tables import dependencies, failures, jobs
from queuety.store.transaction import Transaction

_READY, _SCHEDULED, _WAITING = State.READY.value, State.SCHEDULED.value, State.WAITING.value

_STATE, _WAITING_ON, _HELD_BY = map(FIELDS.index, ("state", "waiting_on", "held_by"))
_all_but_the_payload = attrgetter(*{*JobSpec.__struct_fields__} - {"payload", "subject"})

_REMOVE = delete(jobs).where(OneOf(jobs.c.id, "ids"))
_REMOVE_HISTORY = (
    delete(failures).where(OneOf(failures.c.job_id, "ids")),
    delete(dependencies).where(OneOf(dependencies.c.job_id, "ids")),
)


def insert_rows(
    tx: Transaction, specs: Sequence[JobSpec], waiting_on: Sequence[int] = ()
) -> list[int]:
    heads = list(map(_head, specs, waiting_on)) if waiting_on else _heads(specs)
    if tx.uncommitted:
        heads = [_uncommitted(head, tx.uncommitted) for head in heads]
    else:
        _announce(tx, heads)
    if len(specs) == 1:
        return [tx.engine.insert_job(tx, heads[0], specs[0].payload)]
    return tx.engine.insert_jobs(tx, heads, [spec.payload for spec in specs])


def send_rows(tx: Transaction, specs: Sequence[JobSpec]) -> None:
    """Insert jobs whose ids are not needed."""
    if len(specs) == 1:
        _announce(tx, heads := _heads(specs))
        tx.engine.send_job(tx, heads[0], specs[0].payload)
    elif specs:
        insert_rows(tx, specs)


def remove_jobs(tx: Transaction, ids: list[int]) -> None:
    """Other jobs keep these in their `depends_on`, as a record of what they waited for."""
    if ids:
        remove_history(tx, ids)
        tx.execute(_REMOVE, ids=ids)


def remove_history(tx: Transaction, ids: list[int]) -> None:
    """Their failures, and what they waited for."""
    for statement in _REMOVE_HISTORY if ids else ():
        tx.execute(statement, ids=ids)


def _announce(tx: Transaction, heads: Sequence[Head]) -> None:
    if holds := {head[_HELD_BY] for head in heads if head[_HELD_BY]}:
        nudges.add_now(tx, holds)
    tx.has_news = True


def _uncommitted(head: Head, token: str) -> Head:
    """The transaction counts as one more parent, or the last real one would release the job."""
    values = list(head)
    values[_STATE], values[_HELD_BY] = _WAITING, token
    values[_WAITING_ON] += bool(values[_WAITING_ON])
    return tuple(values)


def _heads(specs: Sequence[JobSpec]) -> list[Head]:
    """Worked out once for each run of jobs that differ only in their payloads."""
    if len(specs) == 1:
        return [_head(specs[0], waiting_on=0)]
    heads: list[Head] = []
    for _, alike in groupby(specs, _all_but_the_payload):
        run = list(alike)
        heads += [_head(run[0], waiting_on=0)] * len(run)
    return heads


def _head(spec: JobSpec, waiting_on: int) -> Head:
    state = _WAITING if waiting_on else _SCHEDULED if spec.delay or spec.at else _READY
    hold = home_of(spec.limits, spec.queue) if spec.limits and state == _READY else None
    return (
        State.HELD.value if hold else state,
        spec.queue,
        -spec.priority,
        spec.handler,
        spec.max_attempts,
        1 if spec.resolved else 0,
        waiting_on,
        spec.unique_key,
        1 if spec.unique_until_start else 0,
        spec.owner_kind and spec.owner_kind.value,
        spec.owner_id,
        spec.owner_part,
        hold,
        spec.options,
        spec.limits,
        spec.at and to_stored(spec.at),
        micros(spec.delay) if spec.delay else 0,
    )
