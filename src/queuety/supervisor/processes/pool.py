"""The runners: how many there are, starting and replacing them, and waiting on them all at once."""

import dataclasses
import itertools
import logging
import math
import select
import sys
import time
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache

from queuety.model.errors import AppError
from queuety.model.jobs.attempts import Candidate, Claim
from queuety.model.jobs.faults import Fault
from queuety.model.text import plural
from queuety.runner.isolation.sqlite_write_lock import write_lock_of
from queuety.runner.protocol import Ready, Setup, StartFailed
from queuety.settings import Settings
from queuety.supervisor.claim_planning import Capacity, ClaimedBatch
from queuety.supervisor.estimates import Estimates
from queuety.supervisor.failure_relay import FailureRelay
from queuety.supervisor.outbox import Outbox
from queuety.supervisor.processes.child_processes import OrphanKiller, RunnerProcess
from queuety.supervisor.processes.memory import megabytes_left
from queuety.supervisor.processes.multi_slot_monitor import MultiSlotMonitor
from queuety.supervisor.processes.runner_monitor import RunnerMonitor
from queuety.supervisor.processes.single_slot_monitor import SingleSlotMonitor
from queuety.supervisor.processes.sqlite_lock_watch import LockWatch
from queuety.supervisor.wakeup_pipe import WakeupPipe

_BACKLOG_SECONDS = 0.2  # a burst that is over sooner is not worth starting a process for


class Scaling:
    def __init__(self, fewest: int, most: int, slots: int = 1) -> None:
        self.fewest = fewest
        self.most = most
        self.slots = slots  # of each
        self._backlog_since = math.inf

    def __str__(self) -> str:
        fewest = "" if self.fewest == self.most else f"{self.fewest} to "
        slots = "" if self.slots == 1 else f" of {self.slots:,} jobs at once"
        return f"{fewest}{plural(self.most, 'runner')}{slots}"

    def growth(self, size: int, backlog: int, affordable: float) -> int:
        """At most a doubling, given how many jobs found no runner and how many would fit memory."""
        now = time.monotonic()
        self._backlog_since = min(self._backlog_since, now) if backlog else math.inf
        if now - self._backlog_since < _BACKLOG_SECONDS:
            return 0
        return int(max(min(backlog, size, self.most - size, affordable), 0))


log = logging.getLogger("queuety")

_MOST_FAILED_STARTS = 2  # for each runner, in a row: something else may have killed them
_MOST_NESTED_WAITS = 16  # for each runner, so that endless recursion does not fill the machine
_TOO_DEEP = Fault(
    "JobStateError",
    f"jobs that wait for each other are nested more than {_MOST_NESTED_WAITS} deep",
    type_path="queuety.JobStateError",
)


class Pool:
    def __init__(self, scaling: Scaling, flags: Mapping[str, object], wakeup: WakeupPipe) -> None:
        self.slots = scaling.slots
        self.outbox = Outbox()
        self.failures = FailureRelay(wakeup.wake)
        self.estimates = Estimates()
        self.runners: dict[int, RunnerMonitor] = {}
        self.ready: Ready | None = None  # from the first runner to have imported the app
        self.failure: AppError | None = None
        self._scaling = scaling
        self._size = scaling.fewest
        self._runner_megabytes = 0.0
        self._flags = dict(flags)
        self._wakeup = wakeup
        self._numbers = itertools.count(1)
        self._failed_starts = 0
        self._was_reloaded = False
        self._awaits_repair = False  # of code that a reload could not import
        self._next_deadline = math.inf
        self._lock_watch: LockWatch | None = None
        self._orphan_killer = OrphanKiller()
        self._replenish()

    @property
    def settings(self) -> Settings:
        return self.ready.settings if self.ready else Settings()

    @property
    def is_idle(self) -> bool:
        will_report = self.failures.waiting and self._size and not self._awaits_repair
        return not will_report and all(runner.is_idle for runner in self.runners.values())

    @property
    def room_to_grow(self) -> int:
        """0 while a runner is starting, since that one has yet to take any jobs."""
        is_steady = self._size and all(runner.has_started_up for runner in self.runners.values())
        return self._scaling.most - self._size if is_steady else 0

    def megabytes_to_spare(self) -> Callable[[], float]:
        """To be called from any thread. The machine is asked only then, and only once."""
        promised = sum(runner.megabytes_to_come() for runner in self.runners.values())
        reserved = self.settings.memory_headroom_mb + promised
        return cache(lambda: megabytes_left() - reserved)

    def grow(self, backlog: Sequence[Candidate]) -> None:
        """Add runners for jobs that could start now, and found none."""
        largest_need = max(
            (self.estimates.need_of(job.handler, job.limits).megabytes for job in backlog),
            default=0,
        )
        affordable = self.megabytes_to_spare()() / (self._runner_megabytes + largest_need + 1)
        if more := self._scaling.growth(self._size, len(backlog), affordable):
            self._resize(self._size + more)

    def add_spare(self) -> None:
        """Add a runner for jobs that must run alone, so that the others need not wait for them."""
        spares = [it for it in self.runners.values() if it.runs_jobs_alone]
        if self._awaits_repair or len(spares) >= self._size:
            return
        if not spares or (
            all(it.jobs for it in spares) and self.megabytes_to_spare()() > self._runner_megabytes
        ):
            self._start_runner(slots=1).runs_jobs_alone = True

    def add_for_awaited(self) -> None:
        """Add a runner in place of slots that only wait, or their jobs might wait for ever."""
        now = time.monotonic()
        extras = [it for it in self.runners.values() if it.for_awaited and not it.retiring]
        waiting = sum(it.waiting_jobs(now) for it in self.runners.values())
        if self._awaits_repair or len(extras) * self.slots >= waiting:
            return
        is_stuck = all(it.waiting_jobs(now) >= self.slots for it in extras)
        has_memory = self.megabytes_to_spare()() > self._runner_megabytes
        if len(extras) < _MOST_NESTED_WAITS * self._size and (is_stuck or has_memory):
            self._start_runner(self.slots).for_awaited = True
        elif extras and is_stuck and self._size:
            extras[-1].fail_waiting_jobs(_TOO_DEEP)

    def reload(self) -> None:
        """Start new runners now. The old ones finish what they are running."""
        for runner in self.runners.values():
            runner.is_outdated = runner.gives_jobs_back = True
            runner.retire()
        self._was_reloaded, self._awaits_repair, self._next_deadline = True, False, 0.0

    def capacities(self, for_awaited: bool = False) -> list[Capacity]:
        runners = (it for it in self.runners.values() if it.for_awaited is for_awaited)
        offered = (runner.capacity(self.settings) for runner in runners)
        return [capacity for capacity in offered if capacity]

    def claims(self) -> set[Claim]:
        return {claim for runner in self.runners.values() for claim in runner.claims()}

    def runners_for_hooks(self) -> dict[int, int]:
        """The jobs that this exchange buries, each with the runner that has its exception."""
        by_job = {job: it.number for it in self.runners.values() for job in it.awaits_hooks_of}
        not_yet = {outcome.job_id for outcome in self.outbox.outcomes} if by_job else ()
        return {job: runner for job, runner in by_job.items() if job not in not_yet}

    def deliver(self, batch: ClaimedBatch, start_by: float) -> None:
        """Hand claimed jobs to their runner, or give them back if it can no longer take them."""
        runner = self.runners.get(batch.runner)
        throttles = self.outbox.throttles
        is_throttled = throttles.until and not batch.hooks_of and throttles.stops_any_of(batch.jobs)
        if is_throttled or not (runner and runner.accept(batch, start_by)):
            for job in batch.jobs:
                self.outbox.give_back(job)
        self._next_deadline = 0.0

    def permits_due_at(self) -> float:
        """A request waits a moment for the other runners', so that they share one commit."""
        if not self.outbox.permits_wanted:
            return math.inf
        may_share = any(it.will_soon_want_a_permit for it in self._with_one_slot())
        return (
            min(self.outbox.permits_wanted.values()) + may_share * self.estimates.lookahead.permit
        )

    def answer_permits(self, asked: Container[Claim], permitted: Container[Claim]) -> None:
        for runner in self._with_one_slot():
            runner.answer_permit(asked, permitted)

    def postpone_slow_starts(self, now: float) -> None:
        for runner in self.runners.values():
            runner.postpone_slow_starts(now)

    def stop_jobs(self, claims: Container[Claim]) -> None:
        for runner in self.runners.values():
            runner.stop_any_of(claims, self.settings.kill_grace)
        self._next_deadline = 0.0

    def retire(self) -> None:
        """Start no more jobs and no more runners."""
        self._size = 0
        for runner in self.runners.values():
            runner.gives_jobs_back = True
            runner.retire()
        self._next_deadline = 0.0

    def kill(self) -> None:
        self._size = 0
        for runner in self.runners.values():
            runner.kill()

    def close(self) -> None:
        self.kill()
        give_up_at = time.monotonic() + 5  # a process stuck in the kernel does not die
        while self.runners and time.monotonic() < give_up_at:
            self.poll(until=give_up_at)
        self._orphan_killer.close()
        self.failures.give_up()

    def poll(self, until: float) -> None:
        """Wait for reports until then at the latest, and act on them and on every deadline."""
        self._wait(min(until, self._next_deadline))
        now = time.monotonic()
        self._next_deadline = math.inf
        for runner in list(self.runners.values()):
            ending = runner.process.ending()
            runner.read_reports()
            self._note_start(runner)
            if ending:
                self._reap(runner, ending)
            else:
                self._next_deadline = min(self._next_deadline, runner.enforce(now, self.settings))
        if self.outbox.is_full:  # or large results would pile up here
            for runner in self.runners.values():
                runner.take_back()
        if self.outbox.has_new_throttles:
            self.outbox.has_new_throttles = False
            for runner in self.runners.values():
                if self.outbox.throttles.stops_any_of(runner.unstarted_jobs()):
                    runner.take_back()
        if self._lock_watch:
            check_at = self._lock_watch.step(now, self.runners.values())
            self._next_deadline = min(self._next_deadline, check_at)
        if self.outbox.dry_runs.waiting:
            self._start_dry_runs()
        if self.failures.waiting:
            self._pass_on_failures()
        self._orphan_killer.replace_if_dead()
        self._shrink(now)
        self._replenish()

    def _with_one_slot(self) -> list[SingleSlotMonitor]:
        return [it for it in self.runners.values() if isinstance(it, SingleSlotMonitor)]

    def _wait(self, until: float) -> None:
        poll = select.poll()
        poll.register(self._wakeup, select.POLLIN)
        for runner in self.runners.values():
            if read_delay := runner.read_delay:
                until = min(until, time.monotonic() + read_delay)
            elif runner.process.has_open_pipe:
                poll.register(runner.process.reports, select.POLLIN)
            if runner.process.unsent:
                poll.register(runner.process.orders, select.POLLOUT)
        poll.poll(1000 * min(max(until - time.monotonic(), 0.0), 1.0))
        self._wakeup.clear()
        for runner in self.runners.values():
            runner.process.flush()

    def _start_dry_runs(self) -> None:
        offers = (it for it in self.capacities() if not it.runs_jobs_alone)
        if lightest := min(offers, key=lambda it: it.load, default=None):
            jobs = self.outbox.dry_runs.take(lightest.room)
            seconds = self.estimates.lookahead.horizon  # so that no job is claimed behind them
            self.deliver(ClaimedBatch(lightest.runner, jobs, seconds), start_by=sys.float_info.max)

    def _pass_on_failures(self) -> None:
        offers = (it for it in self.capacities() if not self.runners[it.runner].failures_to_report)
        if lightest := min(offers, key=lambda it: it.load, default=None):
            self.runners[lightest.runner].report_failures(self.failures.take())
        elif self._awaits_repair:
            self.failures.give_up()

    def _note_start(self, runner: RunnerMonitor) -> None:
        start_report = runner.start_report
        if runner.is_outdated:
            runner.has_started_up = True
        elif isinstance(start_report, StartFailed):
            self._fail(AppError(start_report.message, start_report.traceback))
        elif start_report and not runner.has_started_up:
            runner.has_started_up, self._failed_starts = True, 0
            runner.process.memory.restart()
            self._runner_megabytes = runner.process.memory.size()
            if self.ready is None and (lock := write_lock_of(start_report.settings.database_url)):
                self._lock_watch = LockWatch(lock)
            if self.ready is None or self._was_reloaded:
                self.ready = start_report
                self.failures.app_logs_to_console = start_report.logs_to_console
                # Replacements must agree with us, whatever has been edited by then.
                self._flags = dataclasses.asdict(start_report.settings)

    def _reap(self, runner: RunnerMonitor, ending: str) -> None:
        del self.runners[runner.number]
        expected = runner.is_stopping
        runner.settle_after_exit(ending)
        self.failures.put_back(runner.failures_to_report)
        self._orphan_killer.forget(runner.process.pid)
        if runner.start_report is None and not expected:
            self._failed_starts += 1
            if self._failed_starts > _MOST_FAILED_STARTS * self._size:
                self._fail(AppError(f"a runner {ending} while importing the app"))

    def _fail(self, error: AppError) -> None:
        if not self._was_reloaded:
            self.failure = self.failure or error
            self._size = 0
        elif not self._awaits_repair:
            self._awaits_repair = True
            log.error("%s; waiting for the next change\n%s", error, error.traceback.rstrip())

    def _shrink(self, now: float) -> None:
        for runner in reversed(self.runners.values()):
            if runner.has_started_up and runner.idle_for(now) > self.settings.worker_idle_timeout:
                if runner.is_extra:
                    runner.retire()
                    self._next_deadline = 0.0
                elif self._size > self._scaling.fewest:
                    runner.retire()
                    self._resize(self._size - 1)
                    return

    def _resize(self, size: int) -> None:
        log.info(
            "%s to %s", "growing" if size > self._size else "shrinking", plural(size, "runner")
        )
        self._size, self._next_deadline = size, 0.0

    def _replenish(self) -> None:
        usual = [it for it in self.runners.values() if not (it.is_extra or it.is_outdated)]
        # One long job must not idle hundreds of slots, so a shared runner overlaps its successor.
        leaving = sum(it.retiring for it in usual) if self.slots > 1 else 0
        present = len(usual) - min(leaving, self._size)
        for _ in range(0 if self._awaits_repair else self._size - present):
            self._start_runner(self.slots)

    def _start_runner(self, slots: int) -> RunnerMonitor:
        process = RunnerProcess()
        self._orphan_killer.watch(process.pid)
        process.send(Setup(self._flags, slots))
        number, kind = next(self._numbers), SingleSlotMonitor if slots == 1 else MultiSlotMonitor
        self.runners[number] = kind(number, process, self.outbox, self.estimates, slots)
        return self.runners[number]
