"""What every way of dispatching boils down to."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from queuety.model.flow.rules import flow_of
from queuety.model.jobs.owners import Owner
from queuety.model.options import JobTemplate, dispatched_options
from queuety.model.steps.store_calls import StoreCall
from queuety.model.stored_json import decode

if TYPE_CHECKING:
    from queuety.model.batches import BatchPlan
    from queuety.model.workflows.plans import WorkflowPlan


class JobSpec(Struct, gc=False):
    """One job, checked and encoded, as it will be stored."""

    template: JobTemplate
    payload: bytes
    owner_kind: Owner | None = None
    owner_id: int | None = None
    owner_part: int | None = None  # its number among a run's jobs
    delay: float = 0.0
    at: datetime | None = None
    after: Sequence[int] = ()
    unique_key: str | None = None
    unique_until_start: bool = False
    subject: object = None  # the job instance or payload as given, for sinks that only record
    # The job that dispatched it for later, which may be its duplicate.
    may_follow: int | None = None
    hashes_payload: bool = False  # in its unique key, which may then give the payload away
    alias_keys: Sequence[str] = ()  # what its unique key would be under its former names

    @property
    def is_one_row(self) -> bool:
        """Whether storing it touches no table but that of the jobs."""
        limits, options = self.template.limits, self.template.options
        return not (self.unique_key or self.after or limits or (options and flow_of(options)))

    @property
    def is_debounced(self) -> bool:
        """Then its unique key names the job that it replaces."""
        return bool(self.unique_key and dispatched_options(self.template.options).debounce_id)

    def with_stored_options(self, **options: Any) -> Self:
        """With more options for the worker, of those that only Queuety sets."""
        stored = json.encode(
            decode(self.template.options or b"{}", dict[str, Raw], "its options") | options
        )
        return replace(self, template=replace(self.template, options=stored))


class NewBatch(Struct):
    plan: "BatchPlan"


class NewRun(Struct):
    plan: "WorkflowPlan"
    state: bytes
    unique_key: str | None


class NewSignal(Struct):
    run_id: int
    name: str
    data: bytes
    key: str | None
    wait_id: str | None


class JobSignal(Struct):
    job_id: int
    name: str
    data: bytes
    key: str | None
    wait_id: str | None


class Spawning(Struct):
    """Makes the jobs the children of a running job, in one commit with its checkpoint."""

    call_for: Callable[[list[int]], StoreCall]  # is given their ids
    is_detached: bool


class Receipt(Struct):
    """The row that a job was last given, by which to tell later whether that was committed."""

    job_id: int | None = None
    created_at: int | None = None  # since the id of a row that was rolled back may be used again


class Submission(Struct):
    """Jobs to store together or not at all.

    With a `target`, the one id that is returned is the target's. A repeated signal gets none.
    """

    jobs: Sequence[JobSpec]
    # Positions in `jobs`: one that goes first, and one that waits for it. None for unrelated jobs.
    edges: Sequence[tuple[int, int]] | None = None
    connection: object = None
    target: NewBatch | NewRun | NewSignal | JobSignal | None = None
    receipt: Receipt | None = None  # for one job that is submitted until it is stored
    max_wait: float | None = None  # for a lock, if that is to be less than the database's timeout
    spawning: Spawning | None = None

    @property
    def unique_keys(self) -> set[str]:
        of_run = self.target.unique_key if isinstance(self.target, NewRun) else None
        return set(filter(None, [of_run, *(job.unique_key for job in self.jobs)]))

    @property
    def is_one_row(self) -> bool:
        is_only_a_job = len(self.jobs) == 1 and not (self.target or self.spawning)
        return is_only_a_job and self.jobs[0].is_one_row
