"""Matching what a job's code does now with what it has saved, and burying it where that is unsafe.

The burial is noted with the job's steps, so that a retry by hand can accept the change.
"""

from collections.abc import Callable, Sequence
from typing import NoReturn

from msgspec.structs import replace

from queuety.durable.attempt import Attempt
from queuety.durable.history import Saved
from queuety.model.errors import DispatchError, ReplayError
from queuety.model.steps.entries import Entry, Kind, Stage

MOST_STEPS = 10_000  # and as many of each kind of wait


def reach(attempt: Attempt, kind: Kind, bases: Sequence[str], suffix: str) -> Saved | None:
    with attempt.lock:
        saved = attempt.history.reach(bases, suffix)
    if saved and saved.entry.kind is not kind:
        name, was = saved.entry.name, saved.entry.kind
        attempt.bury(
            ReplayError(f"{name} was saved as a {was}, and is now a {kind}; give it name=")
        )
    return saved


def begin_new(
    attempt: Attempt,
    new: Entry,
    is_defined: Callable[[str], object] = bool,
    similar: Entry | None = None,
) -> Entry:
    """Give it its place. `similar` is a saved one that it may repeat under another name."""
    history = attempt.history
    attempt.end_replay()
    with attempt.lock:
        old = history.renamed_as(new, is_defined) or similar
        entry = history.placed(new, replaces=old)
        history.add(replace(entry, stage=Stage.FAILED))  # so that it counts while it runs
    if old and not history.accepts(entry.base, old.base):
        _refuse(attempt, entry, old.base, _why_not_new(entry, old, is_defined(old.base)))
    if history.counts[entry.kind] > MOST_STEPS:
        attempt.bury(
            DispatchError(
                f"{entry.name} was refused, since a job may save {MOST_STEPS:,} of its kind; "
                "raise queuety.Restart(...) to go on with none"
            )
        )
    return entry


def require_same_arguments(
    attempt: Attempt, saved: Entry, arguments: dict[str, str], can_be_used: bool = True
) -> None:
    """Only those that both calls have are compared, since a deploy may add or remove one."""
    changed = [name for name, it in arguments.items() if saved.arguments.get(name, it) != it]
    if not changed or (can_be_used and attempt.history.accepts(saved.base, saved.base)):
        return
    remedy = "Retry the job to go on with the saved result" if can_be_used else "Restore its jobs"
    problem = (
        f"{saved.name} was saved with another value for {changed[0]}. The usual causes are time, "
        "randomness or a query outside a step, a step that changes its arguments, and concurrent "
        f"calls with no key=. {remedy}, or fork the job from {saved.name} to run that again"
    )
    _refuse(attempt, saved, saved.base, problem)


def require_same_jobs(attempt: Attempt, saved: Entry, known_as: Sequence[Sequence[str]]) -> None:
    """`known_as` has the name and the aliases of each kind of job that a gather has now."""
    for old, names in zip(saved.subjects, known_as, strict=False):
        if old not in names:
            problem = (
                f"{saved.name} was saved with the job {old}, where it now has {names[0]}. If that "
                f"was renamed, add the old name to its aliases; otherwise restore it. Then retry "
                f"the job, or fork it from {saved.name} to run that again"
            )
            _refuse(attempt, saved, saved.base, problem)


def _why_not_new(new: Entry, old: Entry, is_still_defined: object) -> str:
    if is_still_defined:
        return (
            f"the new {new.name} has jobs that {old.name} has already spawned. Restore that "
            f"gather, and give the added jobs one of their own; then retry the job. A retry "
            f"without that spawns them all again"
        )
    relation = "stands where" if new.place == old.place else "has the arguments with which"
    return (
        f"the new step {new.name} {relation} {old.name} was saved, which the app no longer "
        "defines. If it was renamed, add the old name to its aliases; then retry the job. A retry "
        f"without that runs {new.name}"
    )


def _refuse(attempt: Attempt, entry: Entry, saved_base: str, problem: str) -> NoReturn:
    attempt.refused = replace(entry, in_place_of=saved_base)
    attempt.bury(ReplayError(problem))
