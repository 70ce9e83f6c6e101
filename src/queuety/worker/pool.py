"""The runners: starting and replacing them, and waiting on them all at once."""

import dataclasses
import itertools
import logging
import math
import select
import time
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache

from queuety.model.attempts import Candidate, Claim
from queuety.model.errors import AppError
from queuety.model.faults import Fault
from queuety.model.text import plural
from queuety.running.protocol import Broken, Ready, Setup
from queuety.running.write_lock import write_lock_of
from queuety.settings import Settings
from queuety.worker.admission import Needs
from queuety.worker.handle import RunnerHandle
from queuety.worker.ledger import Ledger
from queuety.worker.lock_watch import LockWatch
from queuety.worker.memory import megabytes_left
from queuety.worker.planning import Delivery, Opening
from queuety.worker.process import RunnerProcess
from queuety.worker.scaling import Scaling
from queuety.worker.shared import SharedHandle
from queuety.worker.solo import SoloHandle
from queuety.worker.spawning import Warden
from queuety.worker.wakeups import Alarm

log = logging.getLogger("queuety")

_STILLBIRTHS_TOLERATED = 2  # for each runner, in a row: something else may have killed them
_MOST_NESTED_WAITS = 16  # for each runner, so that endless recursion does not fill the machine
_TOO_DEEP = Fault(
    "JobStateError",
    f"jobs that wait for each other are nested more than {_MOST_NESTED_WAITS} deep",
    type_path="queuety.JobStateError",
)


class Pool:
    def __init__(self, scaling: Scaling, flags: Mapping[str, object], alarm: Alarm) -> None:
        self.slots = scaling.slots
        self.ledger = Ledger()
        self.runners: dict[int, RunnerHandle] = {}
        self.ready: Ready | None = None  # from the first runner to have imported the app
        self.failure: AppError | None = None
        self._scaling = scaling
        self._size = scaling.fewest
        self._runner_megabytes = 0.0
        self._flags = dict(flags)
        self._alarm = alarm
        self._numbers = itertools.count(1)
        self._stillbirths = 0
        self._was_reloaded = False
        self._awaits_repair = False  # of code that a reload could not import
        self._next_deadline = math.inf
        self._lock_watch: LockWatch | None = None
        self._warden = Warden()
        self._replenish()

    @property
    def settings(self) -> Settings:
        return self.ready.settings if self.ready else Settings()

    @property
    def is_idle(self) -> bool:
        return all(runner.is_idle for runner in self.runners.values())

    @property
    def room_to_grow(self) -> int:
        """None while a runner is starting: it has yet to take its share."""
        is_steady = self._size and all(runner.is_welcomed for runner in self.runners.values())
        return self._scaling.most - self._size if is_steady else 0

    def megabytes_to_spare(self, needs: Needs) -> Callable[[], float]:
        """To be called from any thread. The machine is asked only then, and only once."""
        promised = sum(runner.megabytes_to_come(needs) for runner in self.runners.values())
        reserved = self.settings.memory_headroom_mb + promised
        return cache(lambda: megabytes_left() - reserved)

    def grow(self, backlog: Sequence[Candidate], needs: Needs) -> None:
        """Add runners for jobs that could start now, and found none."""
        hungriest = max((needs.of(job.handler, job.limits).megabytes for job in backlog), default=0)
        affordable = self.megabytes_to_spare(needs)() / (self._runner_megabytes + hungriest + 1)
        if more := self._scaling.growth(self._size, len(backlog), affordable):
            self._resize(self._size + more)

    def add_spare(self, needs: Needs) -> None:
        """Add a runner for jobs that must run alone, so that the others need not wait for them."""
        spares = [it for it in self.runners.values() if it.for_suspects]
        if self._awaits_repair or len(spares) >= self._size:
            return
        if not spares or (
            all(it.jobs for it in spares)
            and self.megabytes_to_spare(needs)() > self._runner_megabytes
        ):
            self._start_runner(slots=1).for_suspects = True

    def add_for_awaited(self, needs: Needs) -> None:
        """Add a runner in place of slots that only wait, or their jobs might wait for ever."""
        now = time.monotonic()
        extras = [it for it in self.runners.values() if it.for_awaited and not it.retiring]
        waiting = sum(it.waiting_jobs(now) for it in self.runners.values())
        if self._awaits_repair or len(extras) * self.slots >= waiting:
            return
        is_stuck = all(it.waiting_jobs(now) >= self.slots for it in extras)
        has_memory = self.megabytes_to_spare(needs)() > self._runner_megabytes
        if len(extras) < _MOST_NESTED_WAITS * self._size and (is_stuck or has_memory):
            self._start_runner(self.slots).for_awaited = True
        elif extras and is_stuck and self._size:
            extras[-1].fail_waiting_jobs(_TOO_DEEP)

    def reload(self) -> None:
        """Start new runners now. The old ones finish what they are running."""
        for runner in self.runners.values():
            runner.is_outdated = True
            runner.retire()
        self._was_reloaded, self._awaits_repair, self._next_deadline = True, False, 0.0

    def openings(self, for_awaited: bool = False) -> list[Opening]:
        runners = (it for it in self.runners.values() if it.for_awaited is for_awaited)
        offered = (runner.opening(self.settings) for runner in runners)
        return [opening for opening in offered if opening]

    def claims(self) -> set[Claim]:
        return {claim for runner in self.runners.values() for claim in runner.claims()}

    def hook_takers(self) -> dict[int, int]:
        """The ids of jobs about to be buried, each with the runner that holds its exception."""
        return {job: it.number for it in self.runners.values() for job in it.awaits_hooks_of}

    def deliver(self, delivery: Delivery, start_by: float) -> None:
        """Hand claimed jobs to their runner, or give them back if it can no longer take them."""
        runner = self.runners.get(delivery.runner)
        if not (runner and runner.accept(delivery, start_by)):
            for job in delivery.jobs:
                self.ledger.give_back(job)
        self._next_deadline = 0.0

    def stop_jobs(self, claims: Container[Claim]) -> None:
        for runner in self.runners.values():
            runner.stop_any_of(claims, self.settings.kill_grace)
        self._next_deadline = 0.0

    def retire(self) -> None:
        """Start no more jobs and no more runners."""
        self._size = 0
        for runner in self.runners.values():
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
            self.attend(until=give_up_at)
        self._warden.close()

    def attend(self, until: float) -> None:
        """Wait for news until then at the latest, and act on it and on every deadline."""
        self._wait(min(until, self._next_deadline))
        now = time.monotonic()
        self._next_deadline = math.inf
        for runner in list(self.runners.values()):
            ending = runner.process.ending()
            runner.hear()
            self._note_greeting(runner)
            if ending:
                self._bury(runner, ending)
            else:
                self._next_deadline = min(self._next_deadline, runner.enforce(now, self.settings))
        if self._lock_watch:
            look_at = self._lock_watch.step(now, self.runners.values())
            self._next_deadline = min(self._next_deadline, look_at)
        self._warden.replace_if_dead()
        self._shrink(now)
        self._replenish()

    def _wait(self, until: float) -> None:
        poll = select.poll()
        poll.register(self._alarm, select.POLLIN)
        for runner in self.runners.values():
            if patience := runner.patience:
                until = min(until, time.monotonic() + patience)
            elif runner.process.is_audible:
                poll.register(runner.process.reports, select.POLLIN)
            if runner.process.unsent:
                poll.register(runner.process.orders, select.POLLOUT)
        poll.poll(1000 * min(max(until - time.monotonic(), 0.0), 1.0))
        self._alarm.clear()
        for runner in self.runners.values():
            runner.process.flush()

    def _note_greeting(self, runner: RunnerHandle) -> None:
        greeting = runner.greeting
        if runner.is_outdated:
            runner.is_welcomed = True
        elif isinstance(greeting, Broken):
            self._fail(AppError(greeting.message, greeting.traceback))
        elif greeting and not runner.is_welcomed:
            runner.is_welcomed, self._stillbirths = True, 0
            runner.process.memory.restart()
            self._runner_megabytes = runner.process.memory.size()
            if self.ready is None and (lock := write_lock_of(greeting.settings.database_url)):
                self._lock_watch = LockWatch(lock)
            if self.ready is None or self._was_reloaded:
                self.ready = greeting
                # Replacements must agree with us, whatever has been edited by then.
                self._flags = dataclasses.asdict(greeting.settings)

    def _bury(self, runner: RunnerHandle, ending: str) -> None:
        del self.runners[runner.number]
        expected = runner.is_stopping
        runner.wind_up(ending)
        self._warden.forget(runner.process.pid)
        if runner.greeting is None and not expected:
            self._stillbirths += 1
            if self._stillbirths > _STILLBIRTHS_TOLERATED * self._size:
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
            if runner.is_welcomed and runner.idle_for(now) > self.settings.worker_idle_timeout:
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

    def _start_runner(self, slots: int) -> RunnerHandle:
        process = RunnerProcess()
        self._warden.watch(process.pid)
        process.send(Setup(self._flags, slots))
        number, kind = next(self._numbers), SoloHandle if slots == 1 else SharedHandle
        self.runners[number] = kind(number, process, self.ledger, slots)
        return self.runners[number]
