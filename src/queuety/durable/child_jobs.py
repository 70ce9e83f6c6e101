"""The jobs that `spawn` and `gather` are given, and dispatching them as children."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from queuety.definitions import registry
from queuety.definitions.definition import Definition
from queuety.definitions.dispatch import definition_of, prepare_item
from queuety.durable.attempt import Attempt
from queuety.durable.modes import blocking, run_sync
from queuety.durable.output.budget import require_budget_for
from queuety.durable.running import Operation
from queuety.introspection.class_fields import is_default
from queuety.model.errors import OptionError, QueuetyError
from queuety.model.flow.rules import flow_of
from queuety.model.jobs.submission import JobSpec, Spawning, Submission
from queuety.model.steps.entries import Entry
from queuety.model.steps.store_calls import StoreCall
from queuety.submit.job_specs import check_dispatch_options, specify
from queuety.submit.sinks import current_sink


class ChildJob:
    """A job instance, or a dict as `batch` takes. A replay never encodes it."""

    def __init__(self, item: Any) -> None:
        self.item = item
        is_dict = isinstance(item, Mapping) and not hasattr(item, "__queuety__")
        if is_dict and "handler" not in item:
            raise OptionError("a job given as a dict needs the key 'handler'")
        job = item["handler"] if is_dict else item
        is_named = is_dict and isinstance(job, str)
        self._definition: Definition | None = registry.find(job) if is_named else definition_of(job)
        self._subject = item.get("payload") if is_named else job
        self._is_named = is_named
        self.names = (
            (self._definition.name, *self._definition.aliases) if self._definition else (job,)
        )

    @property
    def rebuild(self) -> Callable[[Any], Any]:
        return self._definition.rebuild_result if self._definition else lambda it: it

    @property
    def arguments(self) -> object:
        """Without those that have their defaults, so that a deploy can add one."""
        if self._is_named or not self._definition:
            return self._subject
        arguments = dict(self._definition.arguments_of(self._subject))
        for name, default in getattr(self._definition.payload, "defaults", ()):
            if is_default(arguments.get(name), default):
                arguments.pop(name, None)
        return arguments


def short_name(handler: str) -> str:
    """So that a job's code can move to another module while its parents wait."""
    return handler.rpartition(".")[2]


def is_defined(base: str) -> bool:
    """Whether the app still has the job that a spawn or a gather was named after."""
    kind, _, name = base.partition(":")
    known = (*registry.definitions(), *registry.by_alias(), *registry.in_a_test)
    return kind not in ("spawn", "gather") or not name or name in map(short_name, known)


async def dispatch_children(
    attempt: Attempt,
    operation: Operation,
    jobs: Sequence[ChildJob],
    entry_for: Callable[[list[int]], Entry],
    *,
    is_detached: bool = False,
    options: Mapping[str, object] | None = None,
) -> Entry:
    """In one commit with the entry that has their ids."""
    sink = current_sink()

    def send() -> list[int]:
        given = check_dispatch_options(options or {}, sink)
        specs = []
        for position, job in enumerate(jobs):
            try:
                prepared, own = prepare_item(job.item, sink)
                specs.append(specify(prepared, given.over(own)))
            except QueuetyError as error:
                error.add_note(f"in the job at index {position}")
                raise
        if not is_detached:
            _refuse_own_sequence(attempt, specs)
        attempt.require_uninterrupted()
        earlier = attempt.call_to_save(operation, [], renews=True)
        run_sync(attempt.store_output(is_async=False))

        def call_for(ids: list[int]) -> StoreCall:
            new = attempt.checkpoint(entry_for(ids), None, operation.began)
            return replace(earlier, checkpoints=[*earlier.checkpoints, new])

        try:
            return sink.submit(Submission(specs, spawning=Spawning(call_for, is_detached)))
        except QueuetyError:  # such as an unknown job in `after`, which the job may catch
            attempt.put_back(earlier)
            raise

    await require_budget_for(attempt, operation)
    with attempt.ending_if_unsaved():
        entry = entry_for(await blocking(send, operation.is_async))
    attempt.note_saved(entry)
    await attempt.call(operation.is_async, renews=True)
    return entry


def _refuse_own_sequence(attempt: Attempt, specs: Sequence[JobSpec]) -> None:
    own = (flow := flow_of(attempt.job.options)) and flow.sequence_id
    for spec in specs if own else ():
        if (its_flow := flow_of(spec.template.options)) and its_flow.sequence_id == own:
            raise OptionError(
                f"{spec.template.handler} is in its parent's sequence, so it cannot start until "
                "the parent has ended; spawn it with detached=True, and do not gather it"
            )
