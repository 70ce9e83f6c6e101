"""One attempt at a job: what a runner is given, and what it answers."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, Self

from msgspec import Struct

from queuety.model.jobs.faults import Fault
from queuety.model.jobs.owners import Owner
from queuety.model.steps.store_calls import StepsOutcome

if TYPE_CHECKING:
    from queuety.model.workflows.digests import Digested

Claim = tuple[int, int]  # a job's id, and the token that it was claimed with


class Turns(NamedTuple):
    """Where a job with a fair key stood when it was claimed, in case it is given back."""

    in_queue: int
    in_wait_list: int | None = None


class Candidate(Struct, array_like=True, gc=False):
    """A job that could run now, with what is needed to plan its claim."""

    id: int
    handler: str
    priority: int
    attempts: int
    max_attempts: int
    resolved: int
    options: bytes | None
    limits: bytes | None
    queue: str
    owner_kind: Owner | None
    owner_id: int | None
    key_to_free: str | None  # its unique key, if it gives that up by starting
    payload_size: int
    payload: bytes | None  # unless it is large: then it is read only if the job is claimed
    runs_alone: int | None = None  # since it was in a shared process that crashed
    created_at: int = 0
    step_flags: int | None = None
    # The rest are not stored, but decided as the claim is planned.
    is_limited: bool = False  # by a limit of its own, or by its queue's budget
    runner: int | None = None  # if it matters that this runner will run its jobs in order
    needs_permit: bool = False  # it is a last attempt, and must not count until it starts
    turns: Turns | None = None
    expires_at: float | None = None  # monotonic
    is_dry_run: bool = False  # a runner will only hand it back, with its definition's options

    def claimed(self, token: int, payload: bytes) -> "ClaimedJob":
        return ClaimedJob(
            self.id,
            token,
            self.handler,
            self.queue,
            self.attempts + 1,
            self.max_attempts,
            self.resolved,
            self.owner_kind,
            self.owner_id,
            self.options,
            self.limits,
            payload,
            self.turns,
            self.expires_at,
            self.is_dry_run,
            self.created_at,
            self.step_flags or 0,
        )


class ClaimedJob(Struct, array_like=True, gc=False):
    id: int
    claim: int  # a fresh token, without which the job cannot be settled
    handler: str
    queue: str
    attempt: int
    max_attempts: int
    resolved: int
    owner_kind: Owner | None
    owner_id: int | None
    options: bytes | None
    limits: bytes | None
    payload: bytes
    turns: Turns | None = None
    expires_at: float | None = None  # monotonic
    is_dry_run: bool = False  # the runner only says whether it could have started it
    created_at: int = 0
    step_flags: int = 0
    run_state: bytes | None = None  # for an item of a for_each, whose payload lacks it

    @property
    def is_hook(self) -> bool:
        return self.owner_kind is Owner.BURIAL

    def is_buried_by(self, verdict: "Verdict") -> bool:
        """For an attempt that has failed."""
        return verdict is Verdict.GAVE_UP or self.attempt >= self.max_attempts

    def given_back(self) -> "Outcome":
        return Outcome(self.id, self.claim, Verdict.GIVEN_BACK, turns=self.turns)


def share_states(jobs: Iterable[ClaimedJob], by_run: Mapping[int, "Digested"]) -> None:
    for job in jobs if by_run else ():
        if state := by_run.get(job.owner_id or 0):
            job.run_state = state.data


class RateStart(NamedTuple):
    """The start of a job that a rate counts."""

    limits: bytes | None
    at: float  # monotonic, and no earlier than it really was


class Verdict(IntEnum):
    COMPLETED = 0
    FAILED = 1
    GAVE_UP = 2
    DEFERRED = 3
    GIVEN_BACK = 4  # never started, or stopped through no fault of its own
    UNKNOWN = 5  # this runner has no such definition
    RESOLVED = 6  # not started, because what its definition says must be known first
    RUN_ALONE = 7  # one of several that were running when their process crashed or froze


NOT_RUN = frozenset({Verdict.GIVEN_BACK, Verdict.UNKNOWN, Verdict.RESOLVED, Verdict.RUN_ALONE})


class Outcome(Struct, array_like=True, gc=False):
    job_id: int
    claim: int
    verdict: Verdict
    result: bytes | None = None
    fault: Fault | None = None  # of a completed job, why its result was dropped
    wait: float = 0.0
    has_hook: bool = False  # whether the job has, or may have, a failed()
    max_attempts: int | None = None
    limits: bytes | None = None
    seconds: float | None = None  # that it ran for, unless it never started or nobody knows
    jitter: float = 0.0  # the share by which its wait may be longer or shorter
    throttle: float = 0.0  # seconds for which jobs like it must not start
    options: bytes | None = None  # to be stored in place of those that it has
    turns: Turns | None = None  # that it keeps
    is_reported: bool = False  # its failure, to the app's own logging
    # A wait and a restart have no verdicts of their own, which a 0.1 worker could not recover.
    steps: StepsOutcome | None = None

    @classmethod
    def given_back(cls, job_id: int, claim: int) -> Self:
        return cls(job_id, claim, Verdict.GIVEN_BACK)

    @property
    def has_started(self) -> bool:
        if self.verdict in (Verdict.GIVEN_BACK, Verdict.RUN_ALONE):
            return self.seconds is not None
        return self.verdict not in NOT_RUN
