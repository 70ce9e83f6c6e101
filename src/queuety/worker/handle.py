"""The supervisor's account of one runner: the jobs that it has, and their deadlines."""

import math
import time
from collections.abc import Container

from queuety.model.attempts import NOT_RUN, Claim, ClaimedJob, Outcome, Verdict
from queuety.model.faults import Fault
from queuety.running.interrupts import timeout_message
from queuety.running.protocol import Batch, Broken, Finished, Progress, Ready, Started
from queuety.running.tickets import LAST_TICKET, MAX_TICKETS
from queuety.settings import Settings
from queuety.worker.admission import Need, Needs
from queuety.worker.ledger import Ledger
from queuety.worker.planning import (
    HORIZON,
    LOW_WATER,
    MOST_PER_CLAIM,
    QUICK,
    Delivery,
    Opening,
    remember,
)
from queuety.worker.process import RunnerProcess

SLOW = 2 * QUICK  # a job that has run this long has no others waiting behind it
_OVERDUE = 5 * HORIZON  # when what is left of a delivery is taken back, and planned again
_REMINDER = 0.05  # between interrupts, in case one came just before the job could hear it
_MEASURED_SECONDS = 0.01  # a quicker job has had no time to take much memory
_SAMPLE_SECONDS = 0.1
_SILENCE_SECONDS = 5.0  # between jobs; any longer, and the runner is frozen
_EXIT_SECONDS = 5.0  # for the app's exit handlers
_REPORTS_AT_ONCE = 200  # well within what a pipe holds


class RunnerHandle:
    def __init__(self, number: int, process: RunnerProcess, ledger: Ledger) -> None:
        self.number = number
        self.process = process
        self.greeting: Ready | Broken | None = None
        self.jobs: dict[int, ClaimedJob] = {}  # by ticket: sent, and not yet reported
        self.awaits_hooks_of: int | None = None
        self.retiring = False
        self.is_welcomed = False
        self._ledger = ledger
        self._next_ticket = 1
        self._jobs_run = 0
        self._memory_checked_at = 0
        self._pace = HORIZON  # the seconds expected of each of its jobs
        self._overdue_at: dict[int, float] = {}  # by the last ticket of each delivery
        self._has_hooks = False  # which stay with the runner that holds their exception
        self._current: Started | None = None
        self._between_jobs_since = time.monotonic()
        self._sampled_at = 0.0
        self._interrupt_at = math.inf
        self._kill_at = math.inf
        self._killed = False
        self._last_outcome: Outcome | None = None  # held back until no descendant is left

    @property
    def is_idle(self) -> bool:
        return not self.jobs and self.awaits_hooks_of is None and self._last_outcome is None

    @property
    def is_stopping(self) -> bool:
        return self._killed or self._kill_at < math.inf

    @property
    def patience(self) -> float:
        """How long its reports may gather. Waking for each of many costs more than a quick job."""
        if len(self.jobs) < 2 or self.process.is_chatty:
            return 0.0
        ahead = (len(self.jobs) - 1) * self._pace
        spare = max(ahead - LOW_WATER, ahead / 4 if ahead > LOW_WATER / 4 else 0.0)
        return min(spare, _REPORTS_AT_ONCE * self._pace, QUICK)

    def claims(self) -> list[Claim]:
        """Those that it has not handed to the ledger."""
        held = [(job.id, job.claim) for job in self.jobs.values()]
        last = self._last_outcome
        return [*held, (last.job_id, last.claim)] if last else held

    def idle_for(self, now: float) -> float:
        return now - self._between_jobs_since if self.is_idle and not self.retiring else 0.0

    def megabytes_to_come(self, needs: Needs) -> float:
        """What its next job is expected to take, beyond what it has taken so far."""
        job = next(iter(self.jobs.values()), None)
        need = needs.of(job.handler, job.limits).megabytes if job else 0.0
        return max(need - self.process.memory.growth, 0.0)

    def opening(self, settings: Settings) -> Opening | None:
        if self.retiring or self.awaits_hooks_of or not isinstance(self.greeting, Ready):
            return None
        if self._current and time.monotonic() - self._current.at > QUICK:
            return None
        held = len(self.jobs)
        allowed = (settings.worker_max_jobs or math.inf) - self._jobs_run
        room = int(min(MOST_PER_CLAIM, MAX_TICKETS - held, allowed - held))
        load = held * self._pace
        return Opening(self.number, load, room) if room > 0 and load < HORIZON else None

    def accept(self, delivery: Delivery, start_by: float) -> bool:
        """Send the jobs, unless the runner's lot has changed since they were asked for."""
        if self.is_stopping or (not delivery.are_hooks and (self.retiring or self.awaits_hooks_of)):
            return False
        jobs = delivery.jobs
        if not self.jobs:
            self._between_jobs_since = time.monotonic()
        tickets = range(self._next_ticket, self._next_ticket + len(jobs))
        self._next_ticket = tickets.stop
        self.jobs.update(zip(tickets, jobs, strict=True))
        self._overdue_at = self._unfinished() | {tickets[-1]: time.monotonic() + _OVERDUE}
        self.awaits_hooks_of, self._has_hooks = None, delivery.are_hooks
        self._pace = HORIZON if delivery.are_hooks else delivery.seconds / len(jobs)
        self.process.issue(tickets)
        self.process.send(Batch(jobs, tickets.start, start_by, resumes=delivery.are_hooks))
        return True

    def hear(self) -> None:
        for report in self.process.receive():
            if type(report) is Started:
                self._current = report
            elif type(report) is Finished:
                self._finish(report)
            elif type(report) is Progress:
                self._ledger.note_progress((report.job_id, report.claim), report.data)
            elif isinstance(report, Ready | Broken):
                self.greeting = report

    def take_back(self) -> None:
        """Give back every job that the runner has not started."""
        for ticket in self.process.withdraw_tickets():
            self._ledger.give_back(self.jobs.pop(ticket))

    def stop_any_of(self, claims: Container[Claim], grace: float) -> None:
        """Stop the running job, if it is one of these, and start none of the others."""
        if not any((job.id, job.claim) in claims for job in self.jobs.values()):
            return
        self.take_back()
        # The last ticket that it took is the only job that it can still be running.
        last = self.jobs[max(self.jobs)] if self.jobs else None
        if last and (last.id, last.claim) in claims:
            self._begin_stopping(time.monotonic(), grace)

    def enforce(self, now: float, settings: Settings) -> float:
        """Do what is due at `now`, all reports until then heard. Return when to look again."""
        if self._killed:
            return math.inf
        look_again = math.inf if self.is_stopping else self._watch_job(now, settings)
        look_again = min(look_again, self._sample_memory(now))
        if now >= self._interrupt_at and self.jobs:
            self.process.interrupt()
            self._interrupt_at = now + _REMINDER
        if now >= self._kill_at or (self._interrupt_at < math.inf and self.is_idle):
            self.kill()
            return math.inf
        if not self.retiring and self._is_spent(settings):
            self.retire()
        if self.retiring and self.is_idle and not self.is_stopping:
            self._dismiss(now)
        return min(look_again, self._interrupt_at if self.jobs else math.inf, self._kill_at)

    def retire(self) -> None:
        """Let the runner finish the job that it has started, and then exit."""
        self.retiring = True
        if not self._has_hooks:
            self.take_back()

    def kill(self) -> None:
        self.retiring = self._killed = True
        self.take_back()
        self.process.kill()

    def wind_up(self, ending: str) -> None:
        """The process is dead: pin that on the job it was running, and on no other."""
        self.hear()
        self.process.kill()  # whatever it left behind
        self.process.close()
        if self._last_outcome:
            self._ledger.add(self._last_outcome)
        if self._current and (fault := self._fault(self._current, ending)):
            job, terms = self.jobs.pop(self._current.ticket), self._current.terms
            self._learn(job, time.monotonic() - self._current.at)
            self._ledger.add(
                Outcome(
                    job.id, job.claim, Verdict.FAILED, None, fault, terms.retry_wait, terms.has_hook
                )
            )
        for job in self.jobs.values():
            self._ledger.give_back(job)

    def _finish(self, report: Finished) -> None:
        job = self.jobs.pop(report.ticket)
        self._current, self._between_jobs_since = None, time.monotonic()
        if report.outcome.verdict not in NOT_RUN:
            self._jobs_run += 1
            self._learn(job, report.seconds)
        if report.interrupted:
            # An exception at an arbitrary line may have left anything behind, children included.
            self._last_outcome = report.outcome
            self.kill()
            return
        self._ledger.add(report.outcome)
        if report.expects_hooks:
            self.awaits_hooks_of = job.id
            self.take_back()

    def _learn(self, job: ClaimedJob, seconds: float) -> None:
        ledger = self._ledger
        remember(ledger.durations, job.handler, seconds)
        if seconds > _MEASURED_SECONDS:
            ledger.history.record(
                job.handler, job.limits, Need(seconds, self.process.memory.restart())
            )
        elif not ledger.history.is_slight(job.handler, _MEASURED_SECONDS):
            ledger.history.record(job.handler, job.limits, Need(seconds, 0.0))

    def _sample_memory(self, now: float) -> float:
        if self._current is None:
            return math.inf
        age = now - self._current.at
        if age > _SAMPLE_SECONDS and now > self._sampled_at + min(age / 4, 1.0):
            self._sampled_at = now
            self.process.memory.sample(with_descendants=age > 1.0)
        return now + min(_SAMPLE_SECONDS + age / 4, 1.0)

    def _watch_job(self, now: float, settings: Settings) -> float:
        if self._current is None:
            if self.jobs and now > self._between_jobs_since + _SILENCE_SECONDS:
                self.kill()
            return math.inf
        started_at, timeout = self._current.at, self._current.terms.timeout
        deadline = started_at + timeout if timeout else math.inf
        if now >= deadline:
            self.take_back()
            self._begin_stopping(now, settings.kill_grace)
        elif len(self.jobs) > 1 and not self._has_hooks:
            take_back_at = min([started_at + SLOW, *self._unfinished().values()])
            if now < take_back_at:
                return min(deadline, take_back_at)
            self.take_back()
        return deadline if now < deadline else math.inf

    def _unfinished(self) -> dict[int, float]:
        return {ticket: at for ticket, at in self._overdue_at.items() if ticket in self.jobs}

    def _begin_stopping(self, now: float, grace: float) -> None:
        if not self.is_stopping:
            self.retiring = True
            self._interrupt_at, self._kill_at = now, now + grace

    def _dismiss(self, now: float) -> None:
        if self.greeting is None:
            self.kill()
        else:
            self.process.dismiss()
            self._kill_at = now + _EXIT_SECONDS

    def _is_spent(self, settings: Settings) -> bool:
        if self._jobs_run >= (settings.worker_max_jobs or math.inf):
            return True
        if self._next_ticket > LAST_TICKET - MAX_TICKETS:
            return True
        if settings.worker_max_memory is None or self._memory_checked_at == self._jobs_run:
            return False
        self._memory_checked_at = self._jobs_run
        return self.process.memory.size() > settings.worker_max_memory

    def _fault(self, started: Started, ending: str) -> Fault | None:
        timeout = started.terms.timeout
        if self.is_stopping and 0 < timeout <= time.monotonic() - started.at:
            return Fault.timeout(f"{timeout_message(timeout)}, and its process {ending}")
        return None if self._killed else Fault.worker_lost(f"the job's process {ending}")
