"""Checking a claim's candidates against their limits, and blocking those that must wait."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence, Set
from operator import attrgetter

from queuety.model.jobs.attempts import Candidate
from queuety.model.limits.limit import (
    ID_LENGTH,
    LimitKind,
    first_wait_list_of,
    limit_id_of,
    stored_limits,
    wait_lists_of,
)
from queuety.model.limits.limit_check import LimitCheck, as_limited
from queuety.model.limits.usage import Usage
from queuety.store.db.transaction import Transaction
from queuety.store.flow import fair_wait_lists
from queuety.store.flow.fair_wait_lists import WaitingJobs
from queuety.store.jobs import locks
from queuety.store.limits import usage, wait_lists
from queuety.store.limits.limit_locks import lock_and_read

_BACKLOG_STEPS = (200, 10_000)  # how many of a queue's first jobs to look through for more

_Kind = tuple[bytes | None, str]  # jobs with the same limits, in the same queue
_kind_of: Callable[[Candidate], _Kind] = attrgetter("limits", "queue")


class Blocker:
    """For one claim."""

    def __init__(
        self,
        tx: Transaction,
        worker_id: int,
        contended: Collection[str],
        budgeted_queues: Collection[str],
        may_share: Callable[[Candidate], bool],
        yielded: Set[str],
        blocks_if_busy: bool,
    ) -> None:
        self.check = LimitCheck(Usage({}), worker_id, set())
        self.blocked: list[Candidate] = []
        self.busy = 0  # jobs that were left because a limit of theirs was another worker's
        self._tx = tx
        self._worker_id = worker_id
        self._contended = set(contended)
        self._budgeted = budgeted_queues
        self._may_share = may_share  # the slot of a runner that has one already
        self._yielded = yielded
        self._blocks_if_busy = blocks_if_busy
        self._with_blocked_jobs: set[_Kind] = set()

    def screen(self, found: list[Candidate]) -> list[Candidate]:
        """Block the jobs that no runner of ours could start, and return the others."""
        if not (limited := [job for job in found if job.is_limited]):
            return found
        samples = {_kind_of(job): job for job in reversed(limited)}
        busy, in_use, has_blocked, in_lines = self._lock_and_read(
            limited, samples, has_others=len(limited) < len(found)
        )
        found = in_lines.in_order(found)
        blocked_from = self._first_blocked(limited, in_use, in_lines.lists) if has_blocked else {}
        self.check = LimitCheck(in_use, self._worker_id, self._contended)
        full = {kind for kind, job in samples.items() if any(in_use.obstacles(as_limited(job)))}
        if not (busy or full or blocked_from or in_lines.must_wait):
            return found
        has_own_holder = {kind for kind in full if self.check.own_holders(samples[kind])}
        kept, blocked, left = [], [], []
        for job in found:
            kind = _kind_of(job)
            if kind in busy:
                left.append(job)
            elif job.id in in_lines.must_wait or (
                kind in blocked_from
                and not job.turns
                and blocked_from[kind] < (-job.priority, job.id)
            ):
                blocked.append(job)
            elif kind in full and not (kind in has_own_holder and self._may_share(job)):
                self.check.refuse(job)
                blocked.append(job)
            else:
                kept.append(job)
        if self._blocks_if_busy:
            blocked += [job for job in left if first_wait_list_of(job.limits, job.queue)]
        self.busy = len(left)
        self.block(blocked)
        return kept

    def block(self, jobs: Sequence[Candidate]) -> None:
        wait_lists.block_in_place(self._tx, jobs)
        self.blocked += jobs

    def block_backlog(self) -> set[str]:
        """Block more jobs of the same kinds. Return their lists, if yet more may be in the way."""
        if not (plain := [job for job in self.blocked if not job.turns]):
            return set()  # a backlog with fair keys hides nothing, since other keys take turns
        lists = {first_wait_list_of(job.limits, job.queue) or "" for job in plain}
        queue = Counter(job.queue for job in plain).most_common(1)[0][0]
        for most in _BACKLOG_STEPS:
            if wait_lists.block_backlog(self._tx, queue, lists, most) < most / 2:
                return set()
        return lists

    def note_claimed(self, claimed: Collection[Candidate]) -> None:
        """The jobs that are blocked behind these may now be first."""
        if self._with_blocked_jobs:
            kinds = self._with_blocked_jobs.intersection(map(_kind_of, claimed))
            wait_lists.recheck_limits_of(self._tx, kinds)

    def _lock_and_read(
        self, found: list[Candidate], samples: dict[_Kind, Candidate], has_others: bool
    ) -> tuple[set[_Kind], Usage, bool, WaitingJobs]:
        """The kinds whose limits are busy, what is in use, and what is known of blocked jobs."""
        limited = [as_limited(job) for job in samples.values()]
        needs = {
            (limits, queue): stored_limits(limits).limit_ids
            | ({limit_id_of(LimitKind.QUEUE, queue)} if queue in self._budgeted else set())
            for limits, queue in samples
        }

        def ask() -> Callable[[], tuple[Usage, bool, WaitingJobs]]:
            in_use = usage.ask(self._tx, limited)
            any_blocked = wait_lists.ask_if_any_blocked(self._tx)
            in_lines = fair_wait_lists.ask_who_waits(self._tx, found)
            return lambda: (in_use(), bool(any_blocked()), in_lines())

        def nothing_else_to_claim(busy: set[str]) -> bool:
            return not has_others and all(busy & limit_ids for limit_ids in needs.values())

        every = set[str]().union(*needs.values())
        busy, answer = lock_and_read(self._tx, every, ask, nothing_else_to_claim)
        busy |= self._yielded
        return {kind for kind, limit_ids in needs.items() if busy & limit_ids}, *answer

    def _first_blocked(
        self, limited: list[Candidate], in_use: Usage, with_fair_jobs: Collection[str]
    ) -> dict[_Kind, tuple[int, int]]:
        """For each kind, the rank of the first blocked job that its later jobs must wait behind.

        That is among jobs with no fair key. `with_fair_jobs` are the lists that have others.
        """
        counts = Counter(_kind_of(job) for job in limited if not job.turns)
        depths: dict[str, int] = {}
        for kind, count in counts.items():
            for name in wait_lists_of(*kind):
                depths[name] = depths.get(name, 1) + count
        ranks = wait_lists.first_blocked(self._tx, depths)
        with_jobs = {*ranks, *with_fair_jobs}
        self._contended |= {name[:ID_LENGTH] for name in with_jobs}
        for kind in set(map(_kind_of, limited)):
            has_budget = not in_use.budgets.keys().isdisjoint(stored_limits(kind[0]).limit_ids)
            if has_budget or not with_jobs.isdisjoint(wait_lists_of(*kind)):
                self._with_blocked_jobs.add(kind)
        if ranks:  # a job that someone else has locked cannot be released, so holds up no other
            ranks = self._unless_locked(ranks)
        by_kind = {
            kind: [ranks[it] for it in wait_lists_of(*kind) if it in ranks] for kind in counts
        }
        return {kind: min(found) for kind, found in by_kind.items() if found}

    def _unless_locked(self, ranks: dict[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
        ids = self._tx.allowed("job", [job_id for _, job_id in ranks.values()], int)
        free = set(ids) - locks.busy_ids(self._tx, ids)
        return {name: rank for name, rank in ranks.items() if rank[1] in free}
