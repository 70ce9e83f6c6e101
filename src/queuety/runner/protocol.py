"""What a supervisor and its runners say to each other: a line of JSON for each message."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from msgspec import Struct, json

from queuety.definitions.app.skipped_modules import Skipped
from queuety.model.jobs.attempts import ClaimedJob, Outcome
from queuety.model.options import AttemptPolicy, Options
from queuety.model.output.writes import Write
from queuety.model.schedules.schedule import Schedule
from queuety.model.steps.store_calls import ClockPause, StoreAnswer, StoreCall
from queuety.model.thread_support import patched_by
from queuety.model.workflows.digests import Digested
from queuety.runner.failure_reports import FailedAttempt
from queuety.runner.isolation.sqlite_write_lock import Writer
from queuety.settings import Settings

M = TypeVar("M")

# The options of each definition that a runner has, or None where only a runner can apply them.
Manifest = dict[str, Options | None]


class PipeMessage(Struct, tag=True, array_like=True, gc=False):
    pass


class Setup(PipeMessage):
    """The first order: settings that the app must not be able to change."""

    flags: dict[str, Any]
    slots: int


class RunJobs(PipeMessage):
    """Jobs to run in order, each only if the runner can take its ticket."""

    jobs: list[ClaimedJob]
    first_ticket: int
    start_by: float  # monotonic; any later, and they may have been recovered
    hooks_of: int | None  # the job whose slot has been waiting for this, as `expects_hooks` said
    run_states: dict[int, Digested]  # as `SentStates` gives them

    def ticketed_jobs(self) -> Iterable[tuple[int, ClaimedJob]]:
        """Each job, with its ticket."""
        return enumerate(self.jobs, self.first_ticket)


class Stop(PipeMessage):
    """For a runner with several slots. One with a single slot gets a signal."""

    ticket: int


class Permit(PipeMessage):
    """The answer to `WantsPermit`."""

    is_granted: bool


class StoreAnswered(PipeMessage):
    """The answer to `CallsStore`."""

    number: int
    answer: StoreAnswer


class ReportFailures(PipeMessage):
    """Failures that no runner has told the app of, such as crashes."""

    attempts: list[FailedAttempt]


class FailuresReported(PipeMessage):
    """The answer to `ReportFailures`."""


class Ready(PipeMessage):
    settings: Settings
    manifest: Manifest
    schedules: list[Schedule]
    app: list[str]  # as modules' names
    skipped: list[Skipped] = []
    unusable: dict[str, str] = {}  # libraries' modules, each with its error
    keyed_handlers: set[str] = set()  # that may give a job a fair key or a sequence
    logs_to_console: bool = False  # with a handler of the app's own


class StartFailed(PipeMessage):
    """The app cannot be imported, or cannot run in this runner."""

    message: str
    traceback: str


def refusal_of_greenlets() -> StartFailed | None:
    """For a runner with several slots, whose greenlets would stand still while it awaits orders."""
    if not (library := patched_by()):
        return None
    problem = f"--concurrency needs real threads, and {library} has patched them"
    return StartFailed(f"{problem}; remove the monkey-patching, or use more --workers instead", "")


class Started(PipeMessage):
    ticket: int
    at: float  # monotonic
    policy: AttemptPolicy
    clock_started_at: float | None = None  # what its timeout runs from, if that is no longer `at`


class CallsStore(PipeMessage):
    """A job waits for the answer."""

    ticket: int
    number: int
    call: StoreCall
    pause: ClockPause


class WantsPermit(PipeMessage):
    """The next job is a last attempt, which must be counted in the database before it starts."""

    ticket: int


class Calling(PipeMessage):
    """A job that a rate counts is imported and decoded, and is about to be called."""

    ticket: int


class Interrupted(PipeMessage):
    """A `Stop` has reached its job."""

    ticket: int
    stack: str | None  # if it is on a thread. An async job was cancelled


class ProgressReport(PipeMessage):
    job_id: int
    claim: int
    data: bytes


class Wrote(PipeMessage):
    """A job has emitted or spent, and goes on without an answer."""

    job_id: int
    claim: int
    write: Write


class InBlockingWait(PipeMessage):
    """Sent again and again while a job is in `wait`."""

    job_id: int
    ready: list[int] | None  # the jobs that must run first; None if the awaited job is running


class OpenTransaction(Struct, array_like=True):
    """One that had the write lock of the queue's SQLite file as a job ended."""

    writer: Writer
    possible_owners: list[int]  # the tickets of running jobs that may have begun it


class Reporting(PipeMessage):
    """The attempt has failed, and the app is being told. Its outcome stands, whatever follows."""

    ticket: int
    outcome: Outcome


class Finished(PipeMessage):
    ticket: int
    outcome: Outcome
    expects_hooks: bool = False  # its slot starts nothing else until it has been offered them
    interrupted: bool = False  # it starts nothing else at all, and waits to be killed
    open_transaction: OpenTransaction | None = None
    must_retire: bool = False  # its process is no longer as the app left it, so it starts no more


Order = Setup | RunJobs | Stop | Permit | StoreAnswered | ReportFailures
Report = (
    Ready
    | StartFailed
    | WantsPermit
    | Started
    | Calling
    | CallsStore
    | Interrupted
    | ProgressReport
    | Wrote
    | InBlockingWait
    | Reporting
    | Finished
    | FailuresReported
)

encode_lines = json.Encoder().encode_lines


class Parser(Generic[M]):
    """Turns bytes into messages, however a pipe has cut them up."""

    def __init__(self, kinds: Any) -> None:
        self._decoder: json.Decoder[M] = json.Decoder(kinds)
        self._partial: list[bytes] = []

    def feed(self, chunk: bytes) -> list[M]:
        whole, newline, rest = chunk.rpartition(b"\n")
        if not newline:
            self._partial.append(chunk)
            return []
        lines = b"".join([*self._partial, whole])
        self._partial = [rest]
        return self._decoder.decode_lines(lines)
