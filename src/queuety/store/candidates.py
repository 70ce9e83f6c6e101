"""Finding the jobs that can run now."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from sqlalchemy import case, func, select, update

from queuety.model.attempts import Candidate
from queuety.model.limits import Kind, gate_of, home_of
from queuety.model.options import Options, dispatched_options, limits_of, max_attempts_of
from queuety.model.statuses import Resolution, State
from queuety.model.tally import LimitedJob
from queuety.store import budgets, holds, locks, usage
from queuety.store.queues import paused
from queuety.store.sql import Blob, OneOf, Param, hot
from queuety.store.tables import in_state, job_columns, jobs, through
from queuety.store.transaction import Transaction

_SMALL_PAYLOAD = 2048
_MOST_SUSPECTS = 16
_FIELDS = Candidate.__struct_fields__

_size = func.length(jobs.c.payload)
_candidates = select(
    *job_columns(_FIELDS[: _FIELDS.index("key_to_free")]),
    case((jobs.c.unique_until_start == 1, jobs.c.unique_key)),
    _size,
    case((_size <= _SMALL_PAYLOAD, jobs.c.payload)),
    jobs.c.runs_alone,
)
_BY_ID = _candidates.where(OneOf(jobs.c.id, "ids")).order_by(jobs.c.id)
# One queue at a time, so that this reads the start of the ready index and sorts nothing.
_CANDIDATES = hot(
    through(
        "ready",
        _candidates.where(in_state(State.READY), jobs.c.queue == Param("queue"))
        .order_by(jobs.c.niceness, jobs.c.id)
        .limit(Param("limit"))
        .with_for_update(skip_locked=True),
    )
)
_SOCIABLE = _CANDIDATES.where(jobs.c.runs_alone.is_(None))
_AMONG = through(
    "PRIMARY",
    _candidates.where(
        OneOf(jobs.c.id, "ids"), in_state(State.READY), jobs.c.queue == Param("queue")
    )
    .order_by(jobs.c.niceness, jobs.c.id)
    .with_for_update(skip_locked=True),
)
_RESOLVE = (
    update(jobs)
    .where(OneOf(jobs.c.id, "ids"))
    .values(
        max_attempts=Param("max_attempts"),
        limits=Blob("limits"),
        resolved=Resolution.DECLARED.value,
    )
)


def by_id(tx: Transaction, ids: Sequence[int]) -> list[Candidate]:
    return tx.structs(Candidate, _BY_ID, ids=list(ids)) if ids else []


class Search:
    """The next jobs, in order and locked. All of them could start together within every limit."""

    def __init__(
        self,
        tx: Transaction,
        manifest: Mapping[str, Options | None],
        slots: int = 1,
        among: Sequence[int] | None = None,
    ) -> None:
        self.found: list[Candidate] = []
        self.read = 0
        self.set_aside = 0  # those that it moved out of the way, behind which there may be more
        self._tx = tx
        self._manifest = manifest
        self._slots = slots
        self._among = among  # the only jobs to consider
        self._limited: list[LimitedJob] = []  # among those found

    def look_in(self, queues: Sequence[str], limit: int, has_rules: bool = True) -> list[Candidate]:
        """Without `has_rules`, it is known that no queue is paused and no budget is set."""
        tx = self._tx
        closed = paused(tx) if has_rules else ()
        gates = {queue: gate_of(Kind.QUEUE, queue) for queue in queues if queue not in closed}
        budgeted = budgets.of_gates(tx, gates.values()) if has_rules else {}
        busy = usage.busy_gates(tx, budgeted)
        for queue, gate in gates.items():
            if gate not in busy and len(self.found) < limit:
                page = self._page(queue, limit - len(self.found))
                limit += sum(it.runs_alone or 0 for it in page) if self._slots > 1 else 0
                is_limited = gate in budgeted or any(job.limits for job in page)
                self.found += (
                    self._within_limits(page, queue, gate in budgeted) if is_limited else page
                )
        return self.found

    def _page(self, queue: str, limit: int) -> list[Candidate]:
        page = self._read(queue, limit)
        self.read += len(page)
        held = self._resolve([job for job in page if not job.resolved], queue)
        busy = locks.busy_keys(self._tx, [job.key_to_free for job in page])
        if held or busy:
            return [job for job in page if job.id not in held and job.key_to_free not in busy]
        return page

    def _read(self, queue: str, limit: int) -> list[Candidate]:
        if self._among is not None:
            ids = list(self._among)
            return self._tx.structs(Candidate, _AMONG, ids=ids, queue=queue)[:limit] if ids else []
        read = partial(self._tx.engine.many_structs, self._tx, Candidate, queue=queue, limit=limit)
        page = read(_CANDIDATES)
        if self._slots > 1 and (suspects := [job for job in page if job.runs_alone]):
            return suspects[:_MOST_SUSPECTS] + read(_SOCIABLE)  # however many stand before those
        return page

    def _resolve(self, unresolved: Sequence[Candidate], queue: str) -> set[int]:
        """Store the options of jobs dispatched without their definition. Return those now held."""
        alike: dict[tuple[int, bytes | None], list[int]] = defaultdict(list)
        held, left = set(), set()
        for job in unresolved:
            if declared := self._manifest.get(job.handler):
                left.add((job.limits, queue))  # it may have been first in a hold
                job.max_attempts = max_attempts_of(dispatched_options(job.options), declared)
                job.limits = limits_of(job.handler, job.options, declared)
                job.resolved = Resolution.DECLARED
                alike[job.max_attempts, job.limits].append(job.id)
                held |= {job.id} if home_of(job.limits, queue) else set()
        resolved = ({"ids": ids, "max_attempts": n, "limits": it} for (n, it), ids in alike.items())
        self._tx.execute_many(_RESOLVE, resolved)
        holds.admit(self._tx, list(held))
        holds.nudge_around(self._tx, left)
        self.set_aside += len(held)
        return held

    def _within_limits(
        self, page: list[Candidate], queue: str, has_budget: bool
    ) -> list[Candidate]:
        limited = [LimitedJob(-job.priority, job.id, queue, job.limits) for job in page]
        busy = usage.busy_gates(self._tx, usage.gates_of(limited))
        actual = usage.tally(self._tx, limited)
        expected = actual.copy()
        for earlier in self._limited:
            expected.count(earlier)
        allowed, blocked = [], []
        for candidate, job in zip(page, limited, strict=True):
            if busy & usage.gates_of([job]) or any(actual.obstacles(job)):
                blocked.append(job)
            elif expected.queue_budget(job):
                break  # or lighter jobs would keep a heavy one out for ever
            elif not any(expected.obstacles(job)):
                candidate.is_limited = has_budget or home_of(job.limits, queue) is not None
                expected.count(job)
                self._limited.append(job)
                allowed.append(candidate)
        self._hold_again(blocked)
        return allowed

    def _hold_again(self, blocked: list[LimitedJob]) -> None:
        holds.hold(self._tx, {None: [job.id for job in blocked]})
        holds.nudge_around(self._tx, ((job.limits, job.queue) for job in blocked))
        self.set_aside += len(blocked)
