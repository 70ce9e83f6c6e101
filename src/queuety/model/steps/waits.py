"""What a job waits for, as its row has it. To wake a job early is harmless: it waits again."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import astuple

from queuety.model.stored_json import decode_or
from queuety.model.text import plural
from queuety.model.times import shown, to_stored

NEVER = to_stored(datetime(9999, 1, 1, tzinfo=UTC))


class Countdown(Struct, array_like=True):
    """A gather is over when any of these reaches 0."""

    completions: int
    failures: int
    endings: int

    def count(self, has_result: bool) -> None:
        self.completions -= has_result
        self.failures -= not has_result
        self.endings -= 1

    @property
    def is_over(self) -> bool:
        return min(self.completions, self.failures, self.endings) <= 0


class AwaitedSignal(Struct, array_like=True):
    wait_id: str
    names: list[str]
    has_match: bool


class JobWait(Struct, omit_defaults=True):
    until: int = NEVER
    signals: list[AwaitedSignal] = []
    children: Countdown | None = None
    step: str | None = None  # that will be tried again
    is_over: bool = False

    @property
    def signal_names(self) -> list[str]:
        return [*dict.fromkeys(name for it in self.signals for name in it.names)]

    def __str__(self) -> str:
        events = [f"the signal {' or '.join(self.signal_names)}"] if self.signals else []
        if left := self.children:
            events.append(f"{plural(min(left.completions, left.endings), 'child job')} to end")
        if events:
            deadline = "" if self.until == NEVER else f", until {shown(self.until)}"
            return " or ".join(events) + deadline
        reason = f"the next try of the step {self.step}" if self.step else "its sleep to end"
        return f"{reason}, at {shown(self.until)}"


def stored_wait(stored: bytes) -> JobWait:
    """One that cannot be read is over, so that the job says afresh what it waits for."""
    return decode_or(stored, JobWait, JobWait(is_over=True))


def first_of(waits: Sequence[JobWait]) -> JobWait:
    """For a job whose tasks wait for different things."""
    countdowns = [astuple(it.children) for it in waits if it.children]
    return JobWait(
        min(it.until for it in waits),
        [signal for it in waits for signal in it.signals],
        Countdown(*map(min, zip(*countdowns, strict=True))) if countdowns else None,
        next((it.step for it in waits if it.step), None),
    )
