"""The supervisor's account of one runner: the jobs that it has, and when its own time is up."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Container

from queuety.model.attempts import NOT_RUN, Claim, ClaimedJob, Outcome, Verdict
from queuety.model.faults import Fault
from queuety.running.interrupts import timeout_message
from queuety.running.protocol import (
    Batch,
    Broken,
    Finished,
    Interrupted,
    Progress,
    Ready,
    Started,
    Waiting,
)
from queuety.running.tickets import LAST_TICKET, MAX_TICKETS
from queuety.running.write_lock import Writer
from queuety.settings import Settings
from queuety.worker.admission import Needs
from queuety.worker.ledger import Ledger
from queuety.worker.planning import (
    HORIZON,
    LOW_WATER,
    MOST_PER_CLAIM,
    QUICK,
    Delivery,
    Opening,
    low_water_for,
    quick_for,
)
from queuety.worker.process import RunnerProcess
from queuety.worker.transaction_owners import TransactionOwners, owners_after

SAMPLE_SECONDS = 0.1  # between looks at its memory

_OVERDUE = 5 * HORIZON  # when what is left of a delivery is taken back, and planned again
_SILENCE_SECONDS = 5.0  # between jobs; any longer, and the runner is frozen
_EXIT_SECONDS = 5.0  # for the app's stop hooks and exit handlers
_WAITING_SECONDS = 1.0  # for which a job counts as waiting after it has said so
_REPORTS_AT_ONCE = 200  # well within what a pipe holds


class RunnerHandle(ABC):
    """How a job is stopped, and who is blamed for a crash, depend on whether jobs share it."""

    def __init__(self, number: int, process: RunnerProcess, ledger: Ledger, slots: int) -> None:
        self.number = number
        self.process = process
        self.greeting: Ready | Broken | None = None
        self.jobs: dict[int, ClaimedJob] = {}  # by ticket: sent, and not yet reported
        self.awaits_hooks_of: set[int] = set()  # jobs being buried, each of which keeps its slot
        self.retiring = False
        self.is_welcomed = False
        self.is_outdated = False  # it has the code of before a reload
        self.for_suspects = False  # it is there for jobs that must run alone
        self.for_awaited = False  # it is there for jobs that other jobs are waiting for
        self._slots = slots
        self._ledger = ledger
        self._next_ticket = 1
        self._jobs_run = 0
        self._memory_checked_at = 0
        self._pace = HORIZON  # the seconds expected between the starts of its jobs
        self._overdue_at: dict[int, float] = {}  # by the last ticket of each delivery
        self._running: dict[int, Started] = {}  # by ticket, the youngest last
        self._between_jobs_since = time.monotonic()
        self._is_doomed = False  # a job was interrupted at an arbitrary line
        self._kill_at = math.inf
        self._killed = False
        self._last_outcomes: list[Outcome] = []  # held back until no descendant is left
        self._waited_at: dict[int, float] = {}  # by the id of each job that has been in `wait`
        self._fault_of_waiting: Fault | None = None
        self._open_transaction: TransactionOwners | None = None  # as the last job ended

    @property
    def is_idle(self) -> bool:
        return not (self.jobs or self.awaits_hooks_of or self._last_outcomes)

    @property
    def is_stopping(self) -> bool:
        return self._killed or self._kill_at < math.inf

    @property
    def is_extra(self) -> bool:
        return self.for_suspects or self.for_awaited

    @property
    def has_free_slot(self) -> bool:
        return len(self.jobs) < self._slots

    @property
    def patience(self) -> float:
        """How long its reports may gather. Waking for each of many costs more than a quick job."""
        if len(self.jobs) <= self._slots or self.process.is_chatty:
            return 0.0
        ahead = (len(self.jobs) - self._slots) * self._pace
        spare = max(ahead - low_water_for(self._slots), ahead / 4 if ahead > LOW_WATER / 4 else 0.0)
        return min(spare, _REPORTS_AT_ONCE * self._pace, QUICK)

    def claims(self) -> list[Claim]:
        """Those that it has not handed to the ledger."""
        held = [(job.id, job.claim) for job in self.jobs.values()]
        return held + [(outcome.job_id, outcome.claim) for outcome in self._last_outcomes]

    def waiting_jobs(self, now: float) -> int:
        return sum(now - at < _WAITING_SECONDS for at in self._waited_at.values())

    def idle_for(self, now: float) -> float:
        return now - self._between_jobs_since if self.is_idle and not self.retiring else 0.0

    def megabytes_to_come(self, needs: Needs) -> float:
        """What the jobs in its slots are expected to take, beyond what they have taken so far."""
        in_slots = zip(self.jobs.values(), range(self._slots), strict=False)
        need = sum(needs.of(job.handler, job.limits).megabytes for job, _ in in_slots)
        return max(need - self.process.memory.growth, 0.0)

    def may_be_using(self, writer: Writer) -> bool:
        """Whether its code may yet end that transaction, which is its own or a descendant's."""
        if self.greeting is None or self.is_stopping:
            return True
        known = self._open_transaction
        return bool(known.possible if known and known.writer == writer else self._running)

    def blamed_for(self, writer: Writer) -> str:
        if (known := self._open_transaction) and known.writer == writer:
            return f"job {known.blamed.id} ({known.blamed.handler})"
        return f"the app, in process {writer.pid},"

    def opening(self, settings: Settings) -> Opening | None:
        if self.retiring or not isinstance(self.greeting, Ready):
            return None
        held = len(self.jobs) + len(self.awaits_hooks_of)
        free = self._slots - held
        if free <= 0 and (self.is_extra or self._is_held_up()):
            return None
        allowed = (settings.worker_max_jobs or math.inf) - self._jobs_run - held
        room = int(min(MOST_PER_CLAIM, MAX_TICKETS - len(self.jobs) + len(self._running), allowed))
        load = max(1 - free, 0) * self._pace
        room = min(room, free) if self.for_awaited else room
        if room <= 0 or load >= HORIZON:
            return None
        return Opening(self.number, load, room, max(free, 0), self.for_suspects)

    def accept(self, delivery: Delivery, start_by: float) -> bool:
        """Send the jobs, unless the runner's lot has changed since they were asked for."""
        if self.is_stopping or (delivery.hooks_of is None and not self._takes_more()):
            return False
        jobs = delivery.jobs
        if not self.jobs:
            self._between_jobs_since = time.monotonic()
        tickets = range(self._next_ticket, self._next_ticket + len(jobs))
        self._next_ticket = tickets.stop
        self.jobs.update(zip(tickets, jobs, strict=True))
        if delivery.hooks_of is None:  # hooks need no ticket, as they are never taken back
            self._overdue_at = self._unfinished() | {tickets[-1]: time.monotonic() + _OVERDUE}
            self._pace = delivery.seconds / len(jobs)
            self.process.issue(tickets)
        else:
            self.awaits_hooks_of.discard(delivery.hooks_of)
            self._pace = HORIZON
        self.process.send(
            Batch(jobs, tickets.start, start_by, delivery.hooks_of, delivery.run_states)
        )
        return True

    def hear(self) -> None:
        now = time.monotonic()
        for report in self.process.receive():
            if type(report) is Started:
                self._running[report.ticket] = report
            elif type(report) is Finished:
                self._between_jobs_since = now
                self._finish(report)
            elif type(report) is Progress:
                self._ledger.note_progress((report.job_id, report.claim), report.data)
            elif type(report) is Waiting:
                self._waited_at[report.job_id] = now
                if report.ready is not None:
                    self._ledger.note_awaited(report.ready)
            elif type(report) is Interrupted:
                self._note_interrupt(report)
            elif isinstance(report, Ready | Broken):
                self.greeting, self._between_jobs_since = report, now

    def take_back(self) -> None:
        """Give back every job that the runner has not started."""
        self._overdue_at = {}
        for ticket in self.process.withdraw_tickets():
            self._ledger.give_back(self.jobs.pop(ticket))
            self._ledger.taken_back_from.add(self.number)

    def stop_any_of(self, claims: Container[Claim], grace: float) -> None:
        """Stop those of these jobs that are running, and start none of the others."""
        unwanted = [ticket for ticket, job in self.jobs.items() if (job.id, job.claim) in claims]
        if any(ticket not in self._running for ticket in unwanted):
            self.take_back()
        for ticket in unwanted:
            if ticket in self.jobs:
                self._stop(ticket, time.monotonic(), grace)

    def enforce(self, now: float, settings: Settings) -> float:
        """Do what is due at `now`, all reports until then heard. Return when to look again."""
        if self._killed:
            return math.inf
        look_again = min(self._watch_jobs(now, settings.kill_grace), self._watch_backlog(now))
        if now >= self._kill_at or (self._is_doomed and not self.jobs) or self._is_frozen(now):
            self.kill()
            return math.inf
        if not self.retiring and self._is_spent(settings):
            self.retire()
        if self.retiring and self.is_idle and not self.is_stopping:
            self._dismiss(now)
        return min(look_again, self._sample_memory(now), self._kill_at)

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

    def wind_up(self, ending: str) -> None:
        """The process is dead: pin that on the job that caused it, and on no other."""
        self.hear()
        self.process.kill()  # whatever it left behind
        self.process.close()
        if fault := self._fault_of_waiting:
            for ticket in [it for it in self._running if self.jobs[it].id in self._waited_at]:
                self._ledger.add(self._failure(self._running.pop(ticket), fault))
        for outcome in [*self._last_outcomes, *self._blame(ending)]:
            self._ledger.add(outcome)
        for ticket in self._running.keys() & self.jobs.keys():
            self._ledger.add(self._cut_short(self._running[ticket], Verdict.GIVEN_BACK))
        for job in self.jobs.values():
            self._ledger.give_back(job)

    @abstractmethod
    def _stop(self, ticket: int, now: float, grace: float) -> None: ...

    @abstractmethod
    def _watch_jobs(self, now: float, grace: float) -> float:
        """Stop those that have reached their timeout. Return when to look again."""

    @abstractmethod
    def _blame(self, ending: str) -> list[Outcome]:
        """Take out of `jobs` those that are not simply to be given back."""

    @abstractmethod
    def _learn(self, job: ClaimedJob, seconds: float) -> None:
        """Tell planning and admission what the job took."""

    @abstractmethod
    def _sample_memory(self, now: float) -> float: ...

    def _note_interrupt(self, report: Interrupted) -> None:  # noqa: B027
        """Only a runner with several slots sends this."""

    def _takes_more(self) -> bool:
        # A claim that did not know of the jobs taken back would put later ones ahead of them.
        return not (self.retiring or self.number in self._ledger.taken_back_from)

    def _is_held_up(self) -> bool:
        """Whether its next free slot may be a long time coming."""
        if len(self.awaits_hooks_of) >= self._slots:
            return True
        youngest = next(reversed(self._running.values()), None)
        return youngest is not None and time.monotonic() - youngest.at > quick_for(self._slots)

    def _finish(self, report: Finished) -> None:
        job, outcome = self.jobs.pop(report.ticket), report.outcome
        self._running.pop(report.ticket, None)
        if self._waited_at:
            self._waited_at.pop(job.id, None)
        if report.open_transaction or self._open_transaction:
            seen = report.open_transaction
            self._open_transaction = owners_after(job, seen, self._open_transaction)
        if outcome.verdict not in NOT_RUN:
            self._jobs_run += 1
            self._learn(job, outcome.seconds or 0.0)
        if report.interrupted:
            # An exception at an arbitrary line may have left anything behind, children included.
            self._last_outcomes.append(outcome)
            self._doom(kill_at=math.inf if self._slots > 1 else 0.0)
            return
        self._ledger.add(outcome)
        if report.must_retire:
            self.retire()
        if report.expects_hooks:
            self.awaits_hooks_of.add(job.id)
            if len(self.awaits_hooks_of) >= self._slots:
                self.take_back()

    def _doom(self, kill_at: float) -> None:
        self.retire()
        self._is_doomed, self._kill_at = True, min(self._kill_at, kill_at)

    def _failure(self, started: Started, fault: Fault) -> Outcome:
        job, terms = self.jobs.pop(started.ticket), started.terms
        self._learn(job, seconds := time.monotonic() - started.at)
        upshot = (Verdict.FAILED, None, fault, terms.retry_wait, terms.has_hook)
        return Outcome(job.id, job.claim, *upshot, seconds=seconds)

    def _cut_short(self, started: Started, verdict: Verdict) -> Outcome:
        job = self.jobs.pop(started.ticket)
        return Outcome(job.id, job.claim, verdict, seconds=time.monotonic() - started.at)

    def _timeout(self, started: Started, ending: str, stack: str | None = None) -> Outcome:
        message = f"{timeout_message(started.terms.timeout)}, and its process {ending}"
        return self._failure(started, Fault.timeout(message, stack))

    def _crash(self, started: Started, ending: str) -> Outcome:
        return self._failure(started, Fault.worker_lost(f"the job's process {ending}"))

    def _watch_backlog(self, now: float) -> float:
        """Take back what is waiting behind slow jobs, so that another runner can have it."""
        if not (0 < len(self._running) < len(self.jobs) and self._overdue_at):
            return math.inf
        moments = [*self._unfinished().values()]
        if len(self._running) >= self._slots:
            moments.append(next(reversed(self._running.values())).at + 2 * quick_for(self._slots))
        if now < (take_back_at := min(moments, default=math.inf)):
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
        is_silent = not self._running and now > self._between_jobs_since + _SILENCE_SECONDS
        return is_silent and bool(self.jobs)

    def _dismiss(self, now: float) -> None:
        if self.greeting is None:
            self.kill()
        else:
            self.process.dismiss()
            self._kill_at = now + _EXIT_SECONDS

    def _is_spent(self, settings: Settings) -> bool:
        under_way = len(self._running) if self._slots > 1 else 0  # its successor need not wait
        if self._jobs_run + under_way >= (settings.worker_max_jobs or math.inf):
            return True
        if self._next_ticket > LAST_TICKET - MAX_TICKETS:
            return True
        if settings.worker_max_memory is None or self._memory_checked_at == self._jobs_run:
            return False
        self._memory_checked_at = self._jobs_run
        return self.process.memory.size() > settings.worker_max_memory


def deadline_of(started: Started) -> float:
    return started.at + (started.terms.timeout or math.inf)
