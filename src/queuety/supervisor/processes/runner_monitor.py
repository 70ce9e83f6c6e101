"""The supervisor's account of one runner: the jobs that it has, and when its own time is up."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Container
from functools import partial

from msgspec.structs import replace

from queuety.model.jobs.attempts import NOT_RUN, Claim, ClaimedJob, Outcome, Verdict
from queuety.model.jobs.claim_tokens import UNCLAIMED
from queuety.model.jobs.faults import Fault
from queuety.model.jobs.owners import OF_A_RUN
from queuety.model.limits.limit import rate_ids_of
from queuety.model.output.writes import Spend
from queuety.model.steps.store_calls import StoreAnswer
from queuety.runner.interrupts import timeout_message
from queuety.runner.isolation.sqlite_transactions import TransactionOwners, owners_after
from queuety.runner.isolation.sqlite_write_lock import Writer
from queuety.runner.pipes import LAST_TICKET, MAX_TICKETS
from queuety.runner.protocol import (
    Calling,
    CallsStore,
    FailuresReported,
    Finished,
    InBlockingWait,
    Interrupted,
    ProgressReport,
    Ready,
    ReportFailures,
    Reporting,
    RunJobs,
    Started,
    StartFailed,
    StoreAnswered,
    WantsPermit,
    Wrote,
)
from queuety.runner.run_states import SentStates
from queuety.runner.store_client import WAKES_AFTER_SECONDS
from queuety.settings import Settings
from queuety.supervisor.claim_planning import MOST_PER_CLAIM, Capacity, ClaimedBatch
from queuety.supervisor.estimates import Estimates
from queuety.supervisor.failure_relay import Unreported
from queuety.supervisor.outbox import Outbox
from queuety.supervisor.pending_calls import PendingCall
from queuety.supervisor.processes.child_processes import RunnerProcess

SAMPLE_SECONDS = 0.1  # between looks at its memory

_OVERDUE = 5  # horizons, after which what is left of a batch is taken back, and planned again
_SILENCE_SECONDS = 5.0  # between jobs; any longer, and the runner is frozen
_REPORTING_SECONDS = 60.0  # for the app's log handlers, which may send mail
_EXIT_SECONDS = 5.0  # for the app's stop hooks and exit handlers
_WAITING_SECONDS = 1.0  # for which a job counts as waiting after it has said so
_LONGEST_READ_DELAY = 0.045
_STREAMING_SECONDS = 0.1  # for which a runner is expected to write again
_LONGEST_WRITE_DELAY = 0.01
_SLOW_START_SECONDS = 1.0
_REPORTS_AT_ONCE = 200  # well within what a pipe holds


class RunnerMonitor(ABC):
    """How a job is stopped, and who is blamed for a crash, depend on whether jobs share it."""

    def __init__(
        self, number: int, process: RunnerProcess, outbox: Outbox, estimates: Estimates, slots: int
    ) -> None:
        self.number = number
        self.process = process
        self.start_report: Ready | StartFailed | None = None
        self.jobs: dict[int, ClaimedJob] = {}  # by ticket: sent, and not yet reported
        self.awaits_hooks_of: set[int] = set()  # jobs being buried, each of which keeps its slot
        self.failures_to_report: list[Unreported] = []  # sent, and not yet answered
        self.retiring = False
        self.gives_jobs_back = False  # at their next steps
        self.has_started_up = False
        self.is_outdated = False  # it has the code of before a reload
        self.runs_jobs_alone = False  # it is there for jobs that must run alone
        self.for_awaited = False  # it is there for jobs that other jobs are waiting for
        self._slots = slots
        self._outbox = outbox
        self._estimates = estimates
        self._sent_states = SentStates()
        self._next_ticket = 1
        self._jobs_run = 0
        self._memory_checked_at = 0
        self._pace = (
            estimates.lookahead.horizon
        )  # the seconds expected between the starts of its jobs
        self._overdue_at: dict[int, float] = {}  # by the last ticket of each batch
        self._running: dict[int, Started] = {}  # by ticket, the youngest last
        self._called: set[int] = set()  # the tickets of running jobs whose start a rate has counted
        self._between_jobs_since = time.monotonic()
        self._must_be_killed = False  # a job was interrupted at an arbitrary line
        self._kill_at = math.inf
        self._killed = False
        self._last_call_at = self._last_write_at = -math.inf
        self._has_exited = False
        self._last_outcomes: list[Outcome] = []  # not reported until no descendant is left
        self._decided: dict[int, Outcome] = {}  # by ticket, while its failure is reported
        self._waited_at: dict[int, float] = {}  # by the id of each job that has been in `wait`
        self._fault_of_waiting: Fault | None = None
        self._open_transaction: TransactionOwners | None = None  # as the last job ended

    @property
    def is_idle(self) -> bool:
        return not (
            self.jobs or self.awaits_hooks_of or self._last_outcomes or self.failures_to_report
        )

    @property
    def is_stopping(self) -> bool:
        return self._killed or self._kill_at < math.inf

    @property
    def is_extra(self) -> bool:
        return self.runs_jobs_alone or self.for_awaited

    @property
    def has_free_slot(self) -> bool:
        return len(self.jobs) < self._slots

    @property
    def read_delay(self) -> float:
        """How long its reports may gather. Waking for each of many costs more than a quick job."""
        now = time.monotonic()
        # After a call, its next one will not wake us.
        if self.process.filled_its_pipe or now - self._last_call_at < 2 * WAKES_AFTER_SECONDS:
            return 0.0
        if now - self._last_write_at < _STREAMING_SECONDS:
            return min(self._outbox.output.rest_left, _LONGEST_WRITE_DELAY)
        if len(self.jobs) <= self._slots:
            return 0.0
        lookahead = self._estimates.lookahead
        ahead = (len(self.jobs) - self._slots) * self._pace
        least = ahead / 4 if ahead > lookahead.low_water / 4 else 0.0
        spare = max(ahead - lookahead.low_water_for(self._slots), least)
        return min(spare, _REPORTS_AT_ONCE * self._pace, _LONGEST_READ_DELAY)

    @property
    def _quick(self) -> float:
        return self._estimates.lookahead.quick_for(self._slots)

    def claims(self) -> list[Claim]:
        """Those that it has not handed to the outbox."""
        claims = [(job.id, job.claim) for job in self.jobs.values()]
        claims += [(outcome.job_id, outcome.claim) for outcome in self._last_outcomes]
        return [claim for claim in claims if claim[1] != UNCLAIMED]

    def unstarted_jobs(self) -> list[ClaimedJob]:
        return [job for ticket, job in self.jobs.items() if ticket not in self._running]

    def waiting_jobs(self, now: float) -> int:
        return sum(now - at < _WAITING_SECONDS for at in self._waited_at.values())

    def idle_for(self, now: float) -> float:
        return now - self._between_jobs_since if self.is_idle and not self.retiring else 0.0

    def megabytes_to_come(self) -> float:
        """What the jobs in its slots are expected to take, beyond what they have taken so far."""
        in_slots = zip(self.jobs.values(), range(self._slots), strict=False)
        need = sum(
            self._estimates.need_of(job.handler, job.limits).megabytes for job, _ in in_slots
        )
        return max(need - self.process.memory.growth, 0.0)

    def may_be_using(self, writer: Writer) -> bool:
        """Whether its code may yet end that transaction, which is its own or a descendant's."""
        if self.start_report is None or self.is_stopping:
            return True
        known = self._open_transaction
        return bool(known.possible if known and known.writer == writer else self._running)

    def blamed_for(self, writer: Writer) -> str:
        if (known := self._open_transaction) and known.writer == writer:
            return f"job {known.blamed.id} ({known.blamed.handler})"
        return f"the app, in process {writer.pid},"

    def capacity(self, settings: Settings) -> Capacity | None:
        is_reporting = self.failures_to_report and self._slots == 1
        if self.retiring or is_reporting or not isinstance(self.start_report, Ready):
            return None
        job_count = len(self.jobs) + len(self.awaits_hooks_of)
        free = self._slots - job_count
        if free <= 0 and (self.is_extra or self._has_long_wait()):
            return None
        allowed = (settings.worker_max_jobs or math.inf) - self._jobs_run - job_count
        room = int(min(MOST_PER_CLAIM, MAX_TICKETS - len(self.jobs) + len(self._running), allowed))
        load = max(1 - free, 0) * self._pace
        room = min(room, free) if self.for_awaited else room
        if room <= 0 or (load and load + self._pace > self._estimates.lookahead.horizon):
            return None
        in_order = self._slots == 1 and not self.is_extra
        return Capacity(self.number, load, room, max(free, 0), self.runs_jobs_alone, in_order)

    def accept(self, batch: ClaimedBatch, start_by: float) -> bool:
        """Send the jobs, unless the runner's lot has changed since they were asked for."""
        if self.is_stopping or (batch.hooks_of is None and not self._takes_more()):
            return False
        jobs, horizon = batch.jobs, self._estimates.lookahead.horizon
        if not self.jobs:
            self._between_jobs_since = time.monotonic()
        tickets = range(self._next_ticket, self._next_ticket + len(jobs))
        self._next_ticket = tickets.stop
        self.jobs.update(zip(tickets, jobs, strict=True))
        if batch.hooks_of is None:  # hooks need no ticket, as they are never taken back
            overdue_at = time.monotonic() + _OVERDUE * horizon
            self._overdue_at = self._unfinished() | {tickets[-1]: overdue_at}
            self._pace = batch.seconds / len(jobs)
            self.process.issue(tickets)
        else:
            self.awaits_hooks_of.discard(batch.hooks_of)
            self._pace = horizon
        states = self._sent_states.to_send(batch.run_states)
        self.process.send(RunJobs(jobs, tickets.start, start_by, batch.hooks_of, states))
        return True

    def report_failures(self, failures: list[Unreported]) -> None:
        self.failures_to_report, self._between_jobs_since = failures, time.monotonic()
        self.process.send(ReportFailures([it.attempt for it in failures]))

    def read_reports(self) -> None:
        now = time.monotonic()
        for report in self.process.receive():
            if type(report) is Started:
                self._running[report.ticket] = report
            elif type(report) is Finished:
                self._between_jobs_since = now
                self._finish(report)
            elif type(report) is Wrote:
                self._note_write(report, now)
            elif type(report) is CallsStore:
                self._note_call(report, now)
            elif type(report) is Calling:
                self._called.add(report.ticket)
                self._outbox.note_start(self.jobs[report.ticket], now)
            elif type(report) is ProgressReport:
                self._outbox.note_progress((report.job_id, report.claim), report.data)
            elif type(report) is InBlockingWait:
                self._waited_at[report.job_id] = now
                if report.ready is not None:
                    self._outbox.note_awaited(report.ready)
            elif isinstance(report, Interrupted | WantsPermit):
                self._note_own_report(report)
            elif isinstance(report, Reporting):
                self._note_reporting(report, now)
            elif isinstance(report, FailuresReported):
                self.failures_to_report, self._between_jobs_since = [], now
            elif isinstance(report, Ready | StartFailed):
                self.start_report, self._between_jobs_since = report, now

    def postpone_slow_starts(self, now: float) -> None:
        for ticket in self._running.keys() - self._called:
            job, is_slow = (
                self.jobs.get(ticket),
                now - self._running[ticket].at > _SLOW_START_SECONDS,
            )
            if job and is_slow and rate_ids_of(job.limits):
                self._outbox.postpone_start(job, now)

    def take_back(self) -> None:
        """Give back every job that the runner has not started."""
        self._overdue_at = {}
        for ticket in self.process.withdraw_tickets():
            self._outbox.give_back(self.jobs.pop(ticket))
            self._outbox.taken_back_from.add(self.number)

    def stop_any_of(self, claims: Container[Claim], grace: float) -> None:
        """Stop those of these jobs that are running, and start none of the others."""
        unwanted = [ticket for ticket, job in self.jobs.items() if (job.id, job.claim) in claims]
        if any(ticket not in self._running for ticket in unwanted):
            self.take_back()
        for ticket in unwanted:
            if ticket in self.jobs:
                self._stop(ticket, time.monotonic(), grace)

    def enforce(self, now: float, settings: Settings) -> float:
        """Do what is due at `now`, with all reports until then read. Return when to look again."""
        if self._killed:
            return math.inf
        check_at = min(self._watch_jobs(now, settings.kill_grace), self._watch_backlog(now))
        if now >= self._kill_at or (self._must_be_killed and not self.jobs) or self._is_frozen(now):
            self.kill()
            return math.inf
        if not self.retiring and self._must_be_replaced(settings):
            self.retire()
        if self.retiring and self.is_idle and not self.is_stopping:
            self._dismiss(now)
        return min(check_at, self._sample_memory(now), self._kill_at)

    def retire(self) -> None:
        """Let the runner finish the jobs that it has started, and then exit."""
        self.retiring = True
        self.take_back()

    def kill(self) -> None:
        self.retire()
        self._killed = True
        self.process.kill()

    def fail_waiting_jobs(self, fault: Fault) -> None:
        self._fault_of_waiting = fault
        self.kill()

    def settle_after_exit(self, ending: str) -> None:
        """The process is dead: pin that on the job that caused it, and on no other."""
        self.read_reports()
        self._has_exited = True
        self.process.kill()  # whatever it left behind
        for ticket, outcome in self._decided.items():
            # A handler that hangs would hang the next runner too.
            outcome.is_reported = time.monotonic() >= deadline_of(self._running.pop(ticket))
            del self.jobs[ticket]
            self._outbox.add(outcome)
        if fault := self._fault_of_waiting:
            for ticket in [it for it in self._running if self.jobs[it].id in self._waited_at]:
                self._outbox.add(self._failure(self._running.pop(ticket), fault))
        for outcome in [*self._last_outcomes, *self._blame(ending)]:
            self._outbox.add(outcome)
        for ticket in self._running.keys() & self.jobs.keys():
            self._outbox.add(self._cut_short(self._running[ticket], Verdict.GIVEN_BACK))
        for job in self.jobs.values():
            self._outbox.give_back(job)
        self.process.close()

    @abstractmethod
    def _stop(self, ticket: int, now: float, grace: float) -> None: ...

    @abstractmethod
    def _watch_jobs(self, now: float, grace: float) -> float:
        """Stop those that have reached their timeout. Return when to look again."""

    @abstractmethod
    def _blame(self, ending: str) -> list[Outcome]:
        """Take out of `jobs` those that are not simply to be given back."""

    @abstractmethod
    def _megabytes_taken(self, seconds: float) -> float:
        """By the job that has just ended after that long."""

    @abstractmethod
    def _sample_memory(self, now: float) -> float: ...

    @abstractmethod
    def _note_own_report(self, report: Interrupted | WantsPermit) -> None:
        """Each kind of runner sends only one of these."""

    def _is_held_up(self) -> bool:
        """Whether it has jobs that cannot start until something else has happened."""
        return 0 < len(self._running) < len(self.jobs)

    def _takes_more(self) -> bool:
        # A claim that did not know of the jobs taken back would put later ones ahead of them.
        return not (self.retiring or self.number in self._outbox.taken_back_from)

    def _has_long_wait(self) -> bool:
        """Whether its next free slot may be a long time coming."""
        if len(self.awaits_hooks_of) >= self._slots:
            return True
        youngest = next(reversed(self._running.values()), None)
        return youngest is not None and time.monotonic() - youngest.at > self._quick

    def _note_call(self, report: CallsStore, now: float) -> None:
        self._last_call_at = now
        if started := self._running.get(report.ticket):
            started.clock_started_at = report.pause.until
        self._outbox.calls.add(PendingCall(report.call, partial(self._answer_call, report)))

    def _note_write(self, report: Wrote, now: float) -> None:
        self._last_write_at = now
        self._outbox.output.add((report.job_id, report.claim), report.write)
        if type(report.write) is Spend:
            job = next((it for it in self.jobs.values() if it.id == report.job_id), None)
            if job and job.owner_kind in OF_A_RUN:  # whose budget stops only unclaimed jobs
                self._estimates.give_none_ahead(job.handler)

    def _answer_call(self, report: CallsStore, answer: StoreAnswer) -> None:
        if self._has_exited:
            return
        started, now = self._running.get(report.ticket), time.monotonic()
        if started and now < deadline_of(started) and report.ticket not in self._decided:
            answer.clock_started_at = started.clock_started_at = now - report.pause.used
        answer.must_stop = self.gives_jobs_back or self._must_be_killed
        self.process.send(StoreAnswered(report.number, answer))

    def _note_reporting(self, report: Reporting, now: float) -> None:
        """The report has a time limit of its own."""
        started = self._running[report.ticket]
        report.outcome.seconds, self._decided[report.ticket] = now - started.at, report.outcome
        started.policy, started.clock_started_at = (
            replace(started.policy, timeout=_REPORTING_SECONDS),
            now,
        )

    def _finish(self, report: Finished) -> None:
        job, outcome = self.jobs.pop(report.ticket), report.outcome
        self._running.pop(report.ticket, None)
        if job.limits:
            self._called.discard(report.ticket)
        if self._decided:
            self._decided.pop(report.ticket, None)
        if self._waited_at:
            self._waited_at.pop(job.id, None)
        if report.open_transaction or self._open_transaction:
            seen = report.open_transaction
            self._open_transaction = owners_after(job, seen, self._open_transaction)
        if outcome.verdict not in NOT_RUN:
            self._jobs_run += 1
            seconds = outcome.seconds or 0.0
            self._estimates.record(job.handler, job.limits, seconds, self._megabytes_taken(seconds))
        if outcome.throttle:
            self._outbox.note_throttle_of(job, outcome.throttle)
        if report.interrupted:
            # An exception at an arbitrary line may have left anything behind, children included.
            self._last_outcomes.append(outcome)
            self._schedule_kill(kill_at=math.inf if self._slots > 1 else 0.0)
            return
        self._outbox.add(outcome)
        if job.attempt >= job.max_attempts and not job.is_dry_run:
            self._outbox.note_last_attempt(outcome)
        if report.must_retire:
            self.retire()
        if report.expects_hooks:
            self.awaits_hooks_of.add(job.id)
            if len(self.awaits_hooks_of) >= self._slots:
                self.take_back()

    def _schedule_kill(self, kill_at: float) -> None:
        self.retire()
        self._must_be_killed, self._kill_at = True, min(self._kill_at, kill_at)

    def _failure(self, started: Started, fault: Fault, may_retry: bool = True) -> Outcome:
        job, policy = self.jobs.pop(started.ticket), started.policy
        seconds = time.monotonic() - started.at
        self._estimates.record(job.handler, job.limits, seconds, self._megabytes_taken(seconds))
        verdict = Verdict.FAILED if may_retry else Verdict.GAVE_UP
        ended_with = (verdict, None, fault, policy.retry_wait, policy.has_hook)
        return Outcome(job.id, job.claim, *ended_with, seconds=seconds, jitter=policy.jitter)

    def _cut_short(self, started: Started, verdict: Verdict) -> Outcome:
        job, seconds = self.jobs.pop(started.ticket), time.monotonic() - started.at
        return Outcome(job.id, job.claim, verdict, seconds=seconds, turns=job.turns)

    def _timeout(self, started: Started, ending: str, stack: str | None = None) -> Outcome:
        message = f"{timeout_message(started.policy.timeout)}, and its process {ending}"
        fault = Fault.timeout(message, stack)
        return self._failure(started, fault, may_retry=started.policy.retries_timeouts)

    def _crash(self, started: Started, ending: str) -> Outcome:
        stack = self.process.last_stack(of_a_crash=True)
        return self._failure(started, Fault.worker_lost(f"the job's process {ending}", stack))

    def _watch_backlog(self, now: float) -> float:
        """Take back what is waiting behind slow jobs, so that another runner can have it."""
        if not (self._is_held_up() and self._overdue_at):
            return math.inf
        times = [*self._unfinished().values()]
        if len(self._running) >= self._slots:
            times.append(next(reversed(self._running.values())).at + 2 * self._quick)
        if now < (take_back_at := min(times, default=math.inf)):
            return take_back_at
        self.take_back()
        return math.inf

    def _unfinished(self) -> dict[int, float]:
        return {
            ticket: at
            for ticket, at in self._overdue_at.items()
            if ticket in self.jobs and ticket not in self._running
        }

    def _is_frozen(self, now: float) -> bool:
        patience = _REPORTING_SECONDS if self.failures_to_report else _SILENCE_SECONDS
        is_silent = not self._running and now > self._between_jobs_since + patience
        return is_silent and bool(self.jobs or self.failures_to_report)

    def _dismiss(self, now: float) -> None:
        if self.start_report is None:
            self.kill()
        else:
            self.process.dismiss()
            self._kill_at = now + _EXIT_SECONDS

    def _must_be_replaced(self, settings: Settings) -> bool:
        under_way = len(self._running) if self._slots > 1 else 0  # its successor need not wait
        if self._jobs_run + under_way >= (settings.worker_max_jobs or math.inf):
            return True
        if self._next_ticket > LAST_TICKET - MAX_TICKETS:
            return True
        if not settings.worker_max_memory or self._memory_checked_at == self._jobs_run:
            return False
        self._memory_checked_at = self._jobs_run
        return self.process.memory.size() > settings.worker_max_memory


def deadline_of(started: Started) -> float:
    return (started.clock_started_at or started.at) + (started.policy.timeout or math.inf)
