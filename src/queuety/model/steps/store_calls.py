"""What a running job asks of the store, under its claim. Every call is safe to repeat."""

from decimal import Decimal
from enum import IntEnum

from msgspec import Struct

from queuety.model.jobs.states import State
from queuety.model.output.writes import EarlierOutput, Write, size_of
from queuety.model.steps.waits import JobWait


class Checkpoint(Struct, array_like=True, gc=False):
    """Both values may be encrypted."""

    entry: bytes
    result: bytes | None
    began: float  # monotonic
    ended: float


class StoredCheckpoint(Struct, array_like=True, gc=False):
    id: int
    entry: bytes
    result: bytes | None


class StoredSignal(Struct, array_like=True, gc=False):
    id: int
    name: str
    wait_id: str | None
    sent_at: int
    data: bytes


class ChildEnding(Struct, array_like=True, gc=False):
    """A copy, which lasts as long as the parent does."""

    id: int
    job_id: int
    state: int
    ended_at: int
    error: str | None
    result: bytes | None

    @property
    def has_result(self) -> bool:
        return self.state == State.COMPLETED and self.error is None


class RowsOf(IntEnum):
    CHECKPOINTS = 0
    SIGNALS = 1  # those that are unread
    ENDINGS = 2


class StoreCall(Struct, omit_defaults=True, gc=False):
    """With only the first two fields, it asks whether the claim still holds."""

    job_id: int
    claim: int
    checkpoints: list[Checkpoint] = []
    renews: bool = False  # the job's attempts and its timeout
    read: tuple[RowsOf, int] | None = None  # the next page, after the row with this id
    children: list[int] = []  # to look up or, with `wait`, to wait for
    buried_children: list[int] = []  # to wait for as well, in case they are retried
    used_signal: int | None = None
    to_cancel: list[int] = []
    wait: JobWait | None = None
    last_signal: int = 0  # the id of the newest that was read before deciding to wait
    output: list[Write] = []
    kept_sources: list[int] = []  # whose work the checkpoints record, so it will not run again
    begins_attempt: bool = False  # of a job that has output from an earlier one

    @property
    def size(self) -> int:
        saved = sum(len(it.entry) + len(it.result or b"") for it in self.checkpoints)
        return saved + size_of(self.output)


class StoreAnswer(Struct, omit_defaults=True, gc=False):
    now: int = 0
    is_lost: bool = False  # the claim. Or else someone has asked for the job to be stopped
    is_refused: bool = False
    checkpoints: list[StoredCheckpoint] = []
    signals: list[StoredSignal] = []
    endings: list[ChildEnding] = []
    has_more: bool = False
    ending_ids: dict[int, int] = {}  # by child, for those that have ended
    earlier_output: EarlierOutput | None = None
    spent_by_children: Decimal | None = None
    overspending: str | None = None  # why its workflow's run may start nothing more
    # These are the supervisor's.
    good_until: float | None = None  # monotonic; nobody can recover the job before then
    must_stop: bool = False
    clock_started_at: float | None = None  # monotonic; what the job's timeout now runs from


class ClockPause(Struct, array_like=True, gc=False):
    """A job's timeout does not count its wait for an answer, so an outage does not fail it."""

    until: float  # monotonic. The job itself may be what keeps the database locked
    used: float  # the seconds of its timeout that will count as gone, once it has the answer


class StepsOutcome(Struct, array_like=True, gc=False):
    """The part of an attempt's outcome that only a job with steps or output has."""

    is_waiting: bool = False
    checkpoints: list[Checkpoint] = []
    new_payload: bytes | None = None  # to restart with
    output: list[Write] = []  # that may not be stored yet
