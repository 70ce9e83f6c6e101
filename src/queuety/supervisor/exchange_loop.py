"""Deciding when to go to the database, and acting on what comes back."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from queuety.model.errors import DatabaseError
from queuety.model.flow.turns import Alternation
from queuety.model.jobs.attempts import NOT_RUN, Claim, Outcome
from queuety.model.text import storable
from queuety.model.worker_problems import WorkerProblem
from queuety.store.db.database import Database
from queuety.store.jobs.promotion import SearchedUntil
from queuety.supervisor.admission import Admission
from queuety.supervisor.bad_rows import BadRows
from queuety.supervisor.bulk_settling import BulkSettling
from queuety.supervisor.call_thread import CallThread
from queuety.supervisor.claim_planning import Capacity
from queuety.supervisor.exchange import Reply, Request, exchange
from queuety.supervisor.job_log import JobLog
from queuety.supervisor.lookahead import Lookahead
from queuety.supervisor.maintenance.heartbeat import Heartbeat
from queuety.supervisor.outbox import Reports
from queuety.supervisor.permits import Permits
from queuety.supervisor.processes.pool import Pool
from queuety.supervisor.wakeup_pipe import WakeupPipe

log = logging.getLogger("queuety")

# Polling gives correctness; wake-ups only give latency. It is quickest just after one, which may
# have stood for several jobs, or found them locked by a worker that then took only some.
_POLL_SECONDS = (0.008, 0.5)
_DEFERRED_SECONDS = 0.03
_MOST_PASSED = 1000  # how far to look behind jobs that cannot start
_AUDIT_SECONDS = {False: 0.2, True: 2.0}  # by whether the pool is idle, and so has no job to stop
_LINGER_SECONDS = 0.1  # that a report may wait for others, while every runner has work
_OWN_WAKEUP_SECONDS = 0.002  # after a claim, when a wake-up is most likely for our own commit
_LONGEST_BACKOFF = 1.0
_UNHEALTHY_SECONDS = 2.0  # of failing, so that one lost connection does not count
_MOST_REFUSED = 1000  # outcomes. They are only in memory, so a crash would repeat their jobs
_FROZEN_SECONDS = 0.5  # that another worker keeps a limit locked before its jobs are blocked
_YIELD_SECONDS = 0.1  # for another queue's worker to notice that a limit has room for its job
_ROUND_TRIPS_KEPT = 16


class ExchangeLoop:
    """Carries one exchange at a time to the database, on a thread of its own."""

    def __init__(
        self,
        database: Database,
        heartbeat: Heartbeat,
        pool: Pool,
        wakeup: WakeupPipe,
        stop_at: float,
    ) -> None:
        self.jobs_wanted = math.inf  # how many more may be claimed
        self.checks_for_work = False
        self.has_work = True  # as of the last check for work
        self.found_nothing = False  # in the last attempt to claim
        self.looked_at = -math.inf  # monotonic; when the exchange began that those two are from
        self._job_log = JobLog(pool.failures.add)
        self._database = database
        self._bad_rows = BadRows(database)
        self._failing_since = self._limits_busy_since = math.inf
        self._heartbeat = heartbeat
        self._pool = pool
        self._wakeup = wakeup
        self._admission = Admission(stop_at)
        self._thread = CallThread("exchange", wakeup.wake)
        self._permits = Permits(database, heartbeat.worker.id, pool, self._thread)
        self._bulk = BulkSettling(
            database, heartbeat.worker, pool.outbox, self._job_log, wakeup.wake
        )
        self._is_saving_progress = False
        self._has_just_permitted = False
        self._round_trips: deque[float] = deque(maxlen=_ROUND_TRIPS_KEPT)
        self._yielded_until: dict[str, float] = {}  # by limit id
        self._searched_until: SearchedUntil = {}
        self._alternation = Alternation()
        self._has_left = False
        self._may_have_work = True
        self._caught_up = threading.Event()
        self._asked_for: set[int] = set()  # the runners that the last exchange could have fed
        self._last_claimed = self._last_passed = 0
        self._active_at = self._began_at = self._ignore_wakeups_until = 0.0
        self._audited_at = -math.inf
        self._poll_at = self._retry_at = self._start_by = self._backoff = 0.0

    @property
    def is_idle(self) -> bool:
        return self.has_stored_outcomes and not self._pool.outbox.deferred

    @property
    def has_stored_outcomes(self) -> bool:
        return not (self._thread.is_busy or self._bulk.is_busy or self._pool.outbox.outcomes)

    def notice_change(self) -> None:
        """The database may have new work. While we are behind, this holds up the watch's thread."""
        self._active_at = time.monotonic()
        if not self._may_have_work:
            self._may_have_work = True
            self._wakeup.wake()
        self._caught_up.wait(_POLL_SECONDS[1])  # until then, the watch could tell us nothing new

    def collect(self) -> None:
        self._bulk.collect()
        self._thread.collect()

    def start_if_due(self) -> float:
        """Start an exchange if there is reason to. Return when to be asked again, at the latest."""
        if self._thread.is_busy:
            if not self._is_saving_progress:  # which must be stored before its job's outcome
                self._bulk.start_if_worthwhile()
            return math.inf
        now = time.monotonic()
        outbox, permits_at = self._pool.outbox, self._pool.permits_due_at()
        # They take turns, so that neither permits nor exchanges can hold up the other for long.
        has_turn = now >= permits_at and not self._has_just_permitted
        capacities = [] if has_turn else self._capacities(now)
        go_at = math.inf if has_turn else max(self._retry_at, self._next_start(capacities))
        calls_due_at = min(outbox.calls.due_at, outbox.output.due_at)
        calls_at = math.inf if has_turn else max(self._retry_at, calls_due_at)
        clear_at = self._permits.clear_at
        if now >= clear_at:
            self._permits.start_clearing()
        elif now >= go_at:
            self._start_exchange(capacities, now)
        elif now >= permits_at:
            self._has_just_permitted = True
            self._permits.start_granting()
        elif now >= calls_at:
            self._start_calls()
        else:
            return min(clear_at, go_at, permits_at, calls_at)
        return math.inf

    def finish(self, max_wait: float) -> bool:
        """Sign the worker off, and return whether that was stored."""
        self._thread.finish(self._leave, max_wait)
        return self._has_left

    def _start_exchange(self, capacities: list[Capacity], now: float) -> None:
        self._bulk.start_if_worthwhile()
        request = self._request(capacities, now)
        self._has_just_permitted, self._is_saving_progress = False, bool(request.progress)
        self._send(request, partial(self._act_on, request))

    def _start_calls(self) -> None:
        """An exchange that does nothing else, since jobs stand still until it is over."""
        self._has_just_permitted = self._is_saving_progress = False
        self._send(Request(), lambda reply: None)

    def _send(self, request: Request, act_on: Callable[[Reply], None]) -> None:
        calls, good_until = self._pool.outbox.calls, self._heartbeat.good_until
        taken, output = calls.take(), self._pool.outbox.output
        awaited = [it.call for it in taken]
        writes = output.as_calls(ahead_of=awaited)
        request.calls = writes + awaited
        request.is_heartbeat_waiting = lambda: self._heartbeat.is_writing

        def on_reply(reply: Reply) -> None:
            if self._backoff:
                log.info("the database is back")
            self._backoff = 0.0
            output.note_answers(writes, reply.answers[: len(writes)])
            calls.answer(taken, reply.answers[len(writes) :], good_until)
            act_on(reply)

        def on_failure(error: DatabaseError) -> None:
            calls.put_back(taken)
            self._back_off(request, error)

        self._thread.start(partial(self._run, request), on_reply, on_failure)

    def _capacities(self, now: float) -> list[Capacity]:
        capacities = self._pool.capacities() if self._may_claim(now) else []
        if math.isfinite(self.jobs_wanted):
            return [Capacity(it.runner, it.load, int(self.jobs_wanted)) for it in capacities[:1]]
        return capacities

    def _may_claim(self, now: float) -> bool:
        outbox = self._pool.outbox
        is_behind = outbox.is_full or len(outbox.refused) >= _MOST_REFUSED
        can_store = not (is_behind or self._heartbeat.schema_error)
        return self.jobs_wanted > 0 and now < self._heartbeat.good_until and can_store

    def _next_start(self, capacities: list[Capacity]) -> float:
        outbox = self._pool.outbox
        low_water = self._pool.estimates.lookahead.low_water_for(self._pool.slots)
        low_on_work = {each.runner for each in capacities if each.load <= low_water}
        if not low_on_work <= self._asked_for:
            return 0.0
        if outbox.outcomes and any(runner.has_free_slot for runner in self._pool.runners.values()):
            return 0.0
        if low_on_work and self._may_have_work:
            return self._ignore_wakeups_until
        return min(self._poll_at, outbox.since + _LINGER_SECONDS)

    def _request(self, capacities: list[Capacity], now: float) -> Request:
        pool = self._pool
        limit = self._limit(capacities)
        if audit := now >= self._audited_at + _AUDIT_SECONDS[pool.is_idle]:
            self._audited_at = now
            pool.postpone_slow_starts(now)
        reports = pool.outbox.take()
        self._yielded_until = {it: at for it, at in self._yielded_until.items() if at > now}
        self._may_have_work, self._began_at = False, now
        self._start_by = self._heartbeat.good_until  # a later heartbeat says nothing of this claim
        self._asked_for = {each.runner for each in capacities}
        awaited = pool.outbox.take_awaited()
        # Not `_may_claim`: with `--once`, the one job's children must still run.
        if self.jobs_wanted == -math.inf or now >= self._start_by:
            awaited = None
        return Request(
            outcomes=reports.outcomes,
            progress=reports.progress,
            starts=reports.starts,
            runners_for_hooks=pool.runners_for_hooks(),
            capacities=capacities,
            limit=limit,
            allowance=self._admission.allowance(pool.megabytes_to_spare(), pool.is_idle),
            estimates=pool.estimates.copy(),
            manifest=pool.ready.manifest if pool.ready else {},
            keyed_handlers=pool.ready.keyed_handlers if pool.ready else (),
            alternation=self._alternation,
            audit=audit,
            wanted=self._wanted(capacities) if pool.slots == 1 else 0,
            yielded=set(self._yielded_until),
            blocks_if_busy=now - self._limits_busy_since > _FROZEN_SECONDS,
            searched_until=self._searched_until,
            check_for_work=self.checks_for_work and bool(capacities) and pool.is_idle,
            slots=pool.slots,
            awaited=awaited,
            capacities_for_awaited=pool.capacities(for_awaited=True) if awaited else (),
        )

    def _limit(self, capacities: list[Capacity]) -> int:
        """Not many more than were of use last time: looking at a job locks it."""
        if not self._may_claim(time.monotonic()):
            return 0
        behind = min(2 * self._last_passed, _MOST_PASSED) if capacities else 0
        return self._wanted(capacities) + behind + self._pool.room_to_grow

    def _wanted(self, capacities: list[Capacity]) -> int:
        room = sum(each.room for each in capacities)
        return min(room, 2 * (self._last_claimed + sum(each.free or 1 for each in capacities)))

    def _run(self, request: Request) -> Reply:
        try:
            reply = self._bad_rows.write(exchange, self._heartbeat.worker, request)
        except DatabaseError as error:
            self._report_problems(error)
            raise
        # Here, where a blocked log delays no timeout.
        self._job_log.record(reply.changes, reply.failed_runs)
        self._report_problems(None)
        return reply

    def _leave(self) -> None:
        self._job_log.flush()
        with suppress(DatabaseError):  # then the row goes stale, and another worker removes it
            self._heartbeat.leave(self._pool.outbox.deferred, self._pool.outbox.refused)
            self._has_left = True

    def _report_problems(self, error: DatabaseError | None) -> None:
        problems, now = self._bad_rows.problems(), time.monotonic()
        self._failing_since = min(self._failing_since, now) if error else math.inf
        if now - self._failing_since >= _UNHEALTHY_SECONDS:
            problem = storable(f"no job can be settled or claimed: {error}", 1000)
            problems.insert(0, WorkerProblem(problem, is_unhealthy=True))
        self._heartbeat.exchange_problems = problems

    def _act_on(self, request: Request, reply: Reply) -> None:
        self._pool.outbox.deferred, self._pool.outbox.refused = reply.deferred, reply.refused
        self._pool.outbox.put_back(Reports((), reply.unsaved_progress, {}))
        if self._pool.outbox.last_attempts:
            self._permits.forget_settled(self._unsettled_claims())
        if math.isfinite(reply.round_trip):
            self._round_trips.append(reply.round_trip)
            self._pool.estimates.lookahead = Lookahead.at_distance(min(self._round_trips))
        until = time.monotonic() + _YIELD_SECONDS + self._pool.estimates.lookahead.low_water
        self._yielded_until |= dict.fromkeys(reply.yielded, until)
        if reply.claims is not None:
            self._reconcile(reply.claims)
        if reply.throttles:
            self._pool.outbox.note_throttles(reply.throttles)
        for batch in (*reply.hooks, *reply.batches):
            self._pool.deliver(batch, start_by=min(self._start_by, batch.start_by))
        claimed = sum(len(batch.jobs) for batch in reply.batches)
        if math.isfinite(self.jobs_wanted):
            self.jobs_wanted += _uncounted(request, reply) - claimed
            self._may_have_work |= self.jobs_wanted > 0 and bool(reply.changes)
        self._last_claimed = max(claimed, self._last_claimed // 2)
        self._may_have_work |= reply.may_have_more
        self.has_work, self.looked_at = reply.has_work, self._began_at
        self.found_nothing = bool(request.capacities) and not (
            claimed or reply.passed or reply.next_due == 0
        )
        self._note_plan(request, reply)
        self._plan_next_poll(request, reply)

    def _note_plan(self, request: Request, reply: Reply) -> None:
        plan, awaited = reply.plan, reply.awaited_plan
        unplaced = plan.unplaced if plan else ()
        if request.capacities:
            since = min(self._limits_busy_since, self._began_at)
            self._limits_busy_since = since if reply.found_limits_busy else math.inf
            self._may_have_work |= self._last_passed < min(reply.passed, _MOST_PASSED // 2)
            self._last_passed = reply.passed
            if plan:
                self._admission.note(plan.admission, saw_every_job=not unplaced)
        if awaited and awaited.unplaced:
            self._pool.add_for_awaited()
        if any(it and it.needs_spare_runner for it in (plan, awaited)):
            self._pool.add_spare()
        if request.limit and self._pool.room_to_grow:
            self._pool.grow(unplaced)

    def _plan_next_poll(self, request: Request, reply: Reply) -> None:
        now = time.monotonic()
        if reply.batches:
            self._active_at = now
        quickest, slowest = _POLL_SECONDS
        is_behind = bool(reply.batches) and reply.may_have_more  # so runners will ask again soon
        # Our own commit wakes us too. Ignore that, or a useless exchange would delay a result.
        self._ignore_wakeups_until = (
            now + _OWN_WAKEUP_SECONDS if reply.batches and not is_behind else 0.0
        )
        if is_behind:
            self._caught_up.clear()
        else:
            self._caught_up.set()
        is_waiting = request.capacities and not is_behind
        pause = max(quickest, 4 * (now - self._active_at)) if is_waiting else slowest
        longest = _DEFERRED_SECONDS if reply.deferred else slowest
        self._poll_at = now + min(pause, longest, reply.next_due + 0.001)

    def _unsettled_claims(self) -> set[Claim]:
        return self._pool.outbox.claims() | self._bulk.claims()

    def _reconcile(self, stored: dict[Claim, bool]) -> None:
        """Compare the claims that we know of with those that the database has for us."""
        outbox = self._pool.outbox
        running = self._pool.claims()
        known = running | self._unsettled_claims()
        for stray in stored.keys() - known:  # claimed by a commit whose answer never came
            outbox.add(Outcome.given_back(*stray))
        if unwanted := {claim for claim in running if stored.get(claim, True)}:  # or lost
            self._pool.stop_jobs(unwanted)

    def _back_off(self, request: Request, error: DatabaseError) -> None:
        if not self._backoff:
            log.error("the database failed, and will be tried until it is back: %s", error)
        self._pool.outbox.put_back(Reports(request.outcomes, request.progress, request.starts))
        self._backoff = min(2 * self._backoff + 0.05, _LONGEST_BACKOFF)
        self._retry_at = time.monotonic() + self._backoff
        # Look again, since the commit may have gone through all the same.
        self._audited_at = self._poll_at = -math.inf


def _uncounted(request: Request, reply: Reply) -> int:
    """What a quota of jobs leaves out: those that never ran, and hooks yet to be claimed."""
    queued_hooks = sum(len(change.hook_ids) for change in reply.changes)
    claimed_hooks = sum(len(batch.jobs) for batch in reply.hooks)
    not_run = sum(each.verdict in NOT_RUN for each in request.outcomes)
    not_run -= sum(each.verdict in NOT_RUN for each in reply.deferred + reply.refused)
    return not_run + queued_hooks - claimed_hooks
