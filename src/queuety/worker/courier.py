"""Deciding when to go to the database, and acting on what comes back."""

import logging
import math
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

from queuety.model.attempts import NOT_RUN, Claim, Outcome
from queuety.model.errors import DatabaseError
from queuety.store.database import Database
from queuety.worker.admission import Admission
from queuety.worker.exchange import Reply, Request, exchange
from queuety.worker.heartbeat import Heartbeat
from queuety.worker.journal import Journal
from queuety.worker.planning import HORIZON, Opening, low_water_for
from queuety.worker.pool import Pool
from queuety.worker.wakeups import Alarm

log = logging.getLogger("queuety")

# Polling gives correctness; wake-ups only give latency. It is quickest just after one, which may
# have stood for several jobs, or found them locked by a worker that then took only some.
_POLL_SECONDS = (0.008, 0.5)
_DEFERRED_SECONDS = 0.03
_MOST_PASSED = 500  # how far to look behind jobs that cannot start
_BULK_REVIEW_SHARE = 0.08  # of the time, for a big batch's many gates, while there is other work
_AUDIT_SECONDS = {False: 0.2, True: 2.0}  # by whether the pool is idle, and so has no job to stop
_LINGER_SECONDS = HORIZON  # how long news may wait for company while no runner is short of work
_ECHO_SECONDS = 0.002  # after a delivery, when a wake-up is most likely for our own commit
_LONGEST_BACKOFF = 1.0


class Courier:
    """Carries one exchange at a time to the database, on a thread of its own."""

    def __init__(
        self,
        database: Database,
        heartbeat: Heartbeat,
        pool: Pool,
        alarm: Alarm,
        admission: Admission,
    ) -> None:
        self.jobs_wanted = math.inf  # how many more may be claimed
        self.surveys = False
        self.has_work = True  # as of the last survey
        self.found_nothing = False  # in the last attempt to claim
        self._journal = Journal()
        self._database = database
        self._heartbeat = heartbeat
        self._pool = pool
        self._alarm = alarm
        self._admission = admission
        self._requests: SimpleQueue[Request | None] = SimpleQueue()
        self._replies: SimpleQueue[Reply | Exception] = SimpleQueue()
        self._in_flight: Request | None = None
        self._may_have_work = True
        self._caught_up = threading.Event()
        self._asked_for: set[int] = set()  # the runners that the last exchange could have fed
        self._last_claimed = self._last_passed = 0
        self._stirred_at = self._review_at = self._echoes_until = 0.0
        self._audited_at = -math.inf
        self._poll_at = self._retry_at = self._start_by = self._backoff = 0.0
        self._thread = threading.Thread(target=self._carry, name="queuety exchange", daemon=True)
        self._thread.start()

    @property
    def is_idle(self) -> bool:
        return self.has_told_all and not self._pool.ledger.deferred

    @property
    def has_told_all(self) -> bool:
        return self._in_flight is None and not self._pool.ledger.outcomes

    def notice_change(self) -> None:
        """The database may have new work. While we are behind, this holds up the watch's thread."""
        self._stirred_at = time.monotonic()
        if not self._may_have_work:
            self._may_have_work = True
            self._alarm.ring()
        self._caught_up.wait(_POLL_SECONDS[1])  # until then, the watch could tell us nothing new

    def collect(self) -> None:
        if self._in_flight is None or self._replies.empty():
            return
        request, self._in_flight = self._in_flight, None
        reply = self._replies.get()
        if isinstance(reply, Reply):
            self._act_on(request, reply)
        elif isinstance(reply, DatabaseError):
            self._back_off(request, reply)
        else:
            raise reply

    def dispatch(self) -> float:
        """Set off if there is reason to. Return when to be asked again, at the latest."""
        if self._in_flight:
            return math.inf
        now = time.monotonic()
        openings = self._openings(now)
        go_at = max(self._retry_at, self._departure(openings))
        if now < go_at:
            return go_at
        self._in_flight = self._request(openings, now)
        self._requests.put(self._in_flight)
        return math.inf

    def finish(self, patience: float) -> None:
        """Sign the worker off."""
        self._requests.put(None)
        self._thread.join(patience)

    def _openings(self, now: float) -> list[Opening]:
        openings = self._pool.openings() if self._may_claim(now) else []
        if math.isfinite(self.jobs_wanted):
            return [Opening(it.runner, it.load, int(self.jobs_wanted)) for it in openings[:1]]
        return openings

    def _may_claim(self, now: float) -> bool:
        return self.jobs_wanted > 0 and now < self._heartbeat.good_until

    def _departure(self, openings: list[Opening]) -> float:
        ledger = self._pool.ledger
        low_water = low_water_for(self._pool.slots)
        hungry = {each.runner for each in openings if each.load <= low_water}
        if not hungry <= self._asked_for:
            return 0.0
        if ledger.outcomes and any(runner.has_free_slot for runner in self._pool.runners.values()):
            return 0.0
        if hungry and self._may_have_work:
            return self._echoes_until
        return min(self._poll_at, ledger.since + _LINGER_SECONDS)

    def _request(self, openings: list[Opening], now: float) -> Request:
        pool = self._pool
        outcomes, progress = pool.ledger.take()
        audit = now >= self._audited_at + _AUDIT_SECONDS[pool.is_idle]
        if audit:
            self._audited_at = now
        self._may_have_work = False
        self._start_by = self._heartbeat.good_until  # a later heartbeat says nothing of this claim
        self._asked_for = {each.runner for each in openings}
        needs = pool.ledger.history.needs()
        awaited = pool.ledger.take_awaited()
        # Not `_may_claim`: with `--once`, the one job's children must still run.
        if self.jobs_wanted == -math.inf or now >= self._start_by:
            awaited = None
        return Request(
            outcomes,
            progress,
            hook_takers=pool.hook_takers(),
            openings=openings,
            limit=self._limit(openings),
            allowance=self._admission.allowance(
                needs, pool.megabytes_to_spare(needs), pool.is_idle
            ),
            durations=dict(pool.ledger.durations),
            manifest=pool.ready.manifest if pool.ready else {},
            audit=audit,
            review_at=self._review_at,
            survey=self.surveys and bool(openings) and pool.is_idle,
            slots=pool.slots,
            awaited=awaited,
            openings_for_awaited=pool.openings(for_awaited=True) if awaited else (),
        )

    def _limit(self, openings: list[Opening]) -> int:
        """Not many more than were of use last time: looking at a job locks it."""
        if not self._may_claim(time.monotonic()):
            return 0
        room = sum(each.room for each in openings)
        wanted = min(room, 2 * (self._last_claimed + sum(each.free or 1 for each in openings)))
        return (
            wanted
            + (min(2 * self._last_passed, _MOST_PASSED) if room else 0)
            + self._pool.room_to_grow
        )

    def _carry(self) -> None:
        while request := self._requests.get():
            reply: Reply | Exception
            try:
                reply = self._database.write(exchange, self._heartbeat.worker, request)
                # Here, where a blocked log delays no timeout.
                self._journal.record(reply.changes, reply.failed_runs)
            except Exception as error:
                reply = error
            self._replies.put(reply)
            self._alarm.ring()
        self._journal.flush()
        with suppress(DatabaseError):  # then the row goes stale, and another worker removes it
            self._heartbeat.leave(self._pool.ledger.deferred)

    def _act_on(self, request: Request, reply: Reply) -> None:
        if self._backoff:
            log.info("the database is back")
        self._backoff = 0.0
        self._pool.ledger.deferred = reply.deferred
        self._pool.ledger.put_back([], reply.unsaved_progress)
        if reply.claims is not None:
            self._reconcile(reply.claims)
        for delivery in (*reply.hooks, *reply.deliveries):
            self._pool.deliver(delivery, start_by=self._start_by)
        claimed = sum(len(delivery.jobs) for delivery in reply.deliveries)
        if math.isfinite(self.jobs_wanted):
            self.jobs_wanted += _uncounted(request, reply) - claimed
            self._may_have_work |= self.jobs_wanted > 0 and bool(reply.changes)
        self._last_claimed = max(claimed, self._last_claimed // 2)
        self._may_have_work |= reply.may_have_more
        self.has_work = reply.has_work
        self.found_nothing = bool(request.openings) and not (
            claimed or reply.passed or reply.next_due == 0
        )
        self._note_plan(request, reply)
        self._plan_next_poll(request, reply)

    def _note_plan(self, request: Request, reply: Reply) -> None:
        plan = reply.plan
        if not (reply.deliveries or plan.unplaced):
            self._review_at = 0.0
        elif reply.bulk_review_seconds:
            self._review_at = time.monotonic() + reply.bulk_review_seconds / _BULK_REVIEW_SHARE
        if request.openings:
            self._may_have_work |= self._last_passed < min(reply.passed, _MOST_PASSED // 2)
            self._last_passed = reply.passed
            self._admission.note_too_long(plan.too_long)
            if plan.short_of_memory or not plan.unplaced:
                self._admission.note(plan.short_of_memory)
        if (awaited := reply.awaited_plan) and awaited.unplaced:
            self._pool.add_for_awaited(request.allowance.needs)
        if plan.has_suspects or (awaited and awaited.has_suspects):
            self._pool.add_spare(request.allowance.needs)
        if request.limit and self._pool.room_to_grow:
            self._pool.grow(plan.unplaced, request.allowance.needs)

    def _plan_next_poll(self, request: Request, reply: Reply) -> None:
        now = time.monotonic()
        if reply.deliveries:
            self._stirred_at = now
        quickest, slowest = _POLL_SECONDS
        is_behind = bool(reply.deliveries) and reply.may_have_more  # so hunger will bring us back
        # Setting off for an echo would keep a quick job's outcome, and its next step, waiting.
        self._echoes_until = now + _ECHO_SECONDS if reply.deliveries and not is_behind else 0.0
        if is_behind:
            self._caught_up.clear()
        else:
            self._caught_up.set()
        is_waiting = request.openings and not is_behind
        pause = max(quickest, 4 * (now - self._stirred_at)) if is_waiting else slowest
        longest = _DEFERRED_SECONDS if reply.deferred else slowest
        self._poll_at = now + min(pause, longest, reply.next_due + 0.001)

    def _reconcile(self, stored: dict[Claim, bool]) -> None:
        """Compare what we hold with what the database says that we do."""
        ledger = self._pool.ledger
        running = self._pool.claims()
        known = running | ledger.claims()
        for stray in stored.keys() - known:  # claimed by a commit that we never heard back from
            ledger.add(Outcome.given_back(*stray))
        if unwanted := {claim for claim in running if stored.get(claim, True)}:  # or lost
            self._pool.stop_jobs(unwanted)

    def _back_off(self, request: Request, error: DatabaseError) -> None:
        if not self._backoff:
            log.error("the database failed, and will be tried until it is back: %s", error)
        self._pool.ledger.put_back(request.outcomes, request.progress)
        self._backoff = min(2 * self._backoff + 0.05, _LONGEST_BACKOFF)
        self._retry_at = time.monotonic() + self._backoff
        # Look again, since the commit may have gone through all the same.
        self._audited_at = self._poll_at = -math.inf


def _uncounted(request: Request, reply: Reply) -> int:
    """What a quota of jobs leaves out: those that never ran, and hooks yet to be claimed."""
    queued_hooks = sum(len(change.hook_ids) for change in reply.changes)
    claimed_hooks = sum(len(delivery.jobs) for delivery in reply.hooks)
    not_run = sum(each.verdict in NOT_RUN for each in request.outcomes)
    not_run -= sum(each.verdict in NOT_RUN for each in reply.deferred)
    return not_run + queued_hooks - claimed_hooks
