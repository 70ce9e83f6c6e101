"""Adding, syncing and removing schedules, and turning their ticks into jobs."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import delete, select

from queuety.model import validators
from queuety.model.errors import JobStateError, NotFound, OptionError, UnreadableRow
from queuety.model.jobs.state_machine import Change, cancelled_because
from queuety.model.jobs.states import State
from queuety.model.jobs.submission import JobSpec, Submission
from queuety.model.schedules.schedule import Schedule, ScheduleState, belongs_to_app, schedule_id
from queuety.model.schedules.stored_names import with_stored_names
from queuety.model.schedules.ticks import Timing
from queuety.model.times import SECOND
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks, stored_keys, submissions, unique_keys
from queuety.store.jobs.transitions import transition
from queuety.store.owners import schedule_rows
from queuety.store.owners.schedule_rows import ScheduleRow, UnreadableSchedule
from queuety.store.sql.expressions import OneOf, least, now
from queuety.store.sql.tables import schedules, workers

_wake_at = schedules.c.wake_at

_NEXT = select(least(_wake_at, _wake_at.is_not(None)) - now)
_NEXT_NOT_DUE = select(least(_wake_at, _wake_at > now) - now)
_WORKER_IDS = select(workers.c.id)
_REMOVE = delete(schedules).where(OneOf(schedules.c.id, "ids"))


class Tick(NamedTuple):
    job_id: int | None  # None if it was dropped
    behind: int | None  # the live job that it waits for, or was dropped for


class Synced(NamedTuple):
    declared: list[Schedule]  # under the names that they are stored with
    removed: list[str]
    skipped: list[Schedule]  # kept, since the app may still declare them in a module that it skips


def sync(
    tx: Transaction,
    declared: Sequence[Schedule],
    app: Sequence[str],
    worker_id: int | None,
    is_skipped: Callable[[Schedule], bool],
) -> Synced:
    """Store what is declared. Remove what this app has dropped, unless a running worker has it."""
    declared = _with_stored_keys(tx, declared)
    stored = {row.id: row for row in schedule_rows.read_all(tx)}
    bad = {it.id: it for it in schedule_rows.unreadable(tx)} if declared else {}
    # An unnamed one is found by its job, so without the key it would be stored a second time.
    hidden = {it.name.partition("#")[0] for it in bad.values() if it.lacks_a_key}
    declared = [it for it in declared if not (it.is_unnamed and it.job.handler in hidden)]
    while True:
        own = {
            it: row for it, row in stored.items() if belongs_to_app(app, row.schedule, row.state)
        }
        named = with_stored_names(
            declared,
            [row.schedule for row in stored.values()],
            {row.schedule.name for row in own.values()},
        )
        wanted = {schedule_id(each.name): each for each in named}
        # A definition that cannot be read is replaced. Such a state is not, since it may be paused.
        wanted = {it: each for it, each in wanted.items() if it not in bad or bad[it].state}
        same = {it for it, row in stored.items() if _is_synced(row, wanted.get(it), app, worker_id)}
        skipped = {it for it in own.keys() - wanted.keys() if is_skipped(own[it].schedule)}
        locked = _make_room(tx, wanted.keys() - same, own.keys() - wanted.keys() - skipped)
        if locked.keys() <= stored.keys():
            break
        # A worker that started at the same time has taken a name, perhaps for another app.
        _delete(tx, wanted.keys() - same - locked.keys() - bad.keys())
        stored |= locked
    others = set(tx.column(_WORKER_IDS)) - {worker_id}
    for row in locked.values():
        row.state.workers = tuple(it for it in row.state.workers if it in others)
    changed = [each for it, each in wanted.items() if it not in same]
    replaced = _with_new_definitions(tx, bad.values(), wanted)
    _define(tx, changed, replaced | locked, app, worker_id)
    dropped = [row for row in locked.values() if row.id not in wanted]
    schedule_rows.save(tx, *(row for row in dropped if row.state.workers))
    removed = _remove(tx, [row for row in dropped if not row.state.workers])
    return Synced(named, removed, [own[it].schedule for it in sorted(skipped)])


def of_stopped_workers(
    tx: Transaction,
    declared: Mapping[int, Schedule],
    app: Sequence[str],
    worker_id: int,
    is_skipped: Callable[[Schedule], bool],
) -> list[int]:
    """The rows for `undo_stopped_workers`. This takes no lock, as there are usually none."""
    rows = [
        it for it in schedule_rows.read_all(tx) if it.id in declared or not is_skipped(it.schedule)
    ]
    running = {worker_id, *tx.column(_WORKER_IDS)}
    return [
        it.id for it in rows if _needs_undoing(it, declared.get(it.id), app, worker_id, running)
    ]


def undo_stopped_workers(
    tx: Transaction,
    ids: Collection[int],
    declared: Mapping[int, Schedule],
    app: Sequence[str],
    worker_id: int,
) -> list[str]:
    """Undo what workers that have stopped stored, and return the names that this removes."""
    locked = schedule_rows.wait_for(tx, ids)
    running = {worker_id, *tx.column(_WORKER_IDS)}
    rows = [
        row
        for row in locked.values()
        if _needs_undoing(row, declared.get(row.id), app, worker_id, running)
    ]
    for row in rows:
        row.state.workers = tuple(it for it in row.state.workers if it in running)
    _define(tx, [declared[row.id] for row in rows if row.id in declared], locked, app, worker_id)
    return _remove(tx, [row for row in rows if row.id not in declared])


def _needs_undoing(
    row: ScheduleRow,
    ours: Schedule | None,
    app: Sequence[str],
    worker_id: int,
    running: Collection[int],
) -> bool:
    state = row.state
    if row.schedule == ours:
        return worker_id not in state.workers
    if not state.workers:  # nothing says that whoever stored it has stopped
        return False
    latest = next((it for it in reversed(state.workers) if it in running), None)
    if ours:
        return latest in (worker_id, None)
    # Its worker may only be restarting, and would then have lost the pause.
    return latest is None and not state.is_paused and belongs_to_app(app, row.schedule, state)


def add(tx: Transaction, schedule: Schedule) -> ScheduleRow:
    row_id = schedule_id(schedule.name)
    if _make_room(tx, [row_id]) or row_id in [it.id for it in schedule_rows.unreadable(tx)]:
        raise OptionError(f"there is already a schedule {schedule.name!r}; remove it first")
    return _define(tx, _with_stored_keys(tx, [schedule]), {}, (), None)[0]


def remove(tx: Transaction, name: str) -> str | None:
    """Return the module that declares it, if any."""
    if bad := _unreadable(tx, name):
        _delete(tx, [bad.id])
        return None
    _remove(tx, [row := lock(tx, name)])
    return row.schedule.module


def lock(tx: Transaction, name: str) -> ScheduleRow:
    for row in schedule_rows.wait_for(tx, [schedule_id(name)]).values():
        return row
    if bad := _unreadable(tx, name):
        raise UnreadableRow(f"the schedule {name}: {bad.problem}")
    names = [row.schedule.name for row in schedule_rows.read_all(tx)]
    hint = f"; {validators.suggestion(name, names)}" if names else ""
    raise NotFound(f"there is no schedule {name!r}{hint:.300}")


def set_paused(tx: Transaction, name: str, is_paused: bool) -> None:
    """The ticks that a pause covered are not made up."""
    row, clock = lock(tx, name), tx.now()
    due = row.state.next_tick
    if row.state.is_paused and not is_paused and due is not None and due <= clock:
        row.state.next_tick = row.schedule.timing.catch_up(due, clock)[1]
    row.state.is_paused = is_paused
    schedule_rows.save(tx, row)


def run_now(tx: Transaction, name: str) -> Tick:
    row = lock(tx, name)
    if (key := row.schedule.unique_key) and (duplicate := unique_keys.reserve(tx, [key]).get(key)):
        raise JobStateError(
            f"the schedule {name} was not run: its duplicate, job {duplicate}, is live"
        )
    (ran,) = _dispatch(tx, [row], {row.id: tx.now()})
    if ran.job_id is None:
        reason = f"it would overlap its job {ran.behind}"
        raise JobStateError(f"the schedule {name} was not run, since {reason}")
    return ran


def due(tx: Transaction) -> tuple[list[Schedule], float]:
    """Those that are due, and the seconds until another is."""
    found = []
    if (soonest := tx.scalar(_NEXT)) is not None and soonest <= 0:
        soonest = tx.scalar(_NEXT_NOT_DUE)  # first, so that none falls between the two
        found = [row.schedule for row in schedule_rows.due(tx)]
    return found, math.inf if soonest is None else int(soonest) / SECOND


def tick(tx: Transaction, ids: Sequence[int]) -> None:
    """However many workers come here, the one that moves a tick on dispatches its job."""
    locked, clock = schedule_rows.wait_for(tx, ids), tx.now()

    @cache  # thousands of schedules may share a cron expression
    def catch_up(timing: Timing, due: int) -> tuple[int, int | None]:
        return timing.catch_up(due, clock)

    ticks = {}
    for row in (locked[it] for it in ids if it in locked):
        state = row.state
        if not state.is_paused and state.next_tick and state.next_tick <= clock:
            ticks[row.id], state.next_tick = catch_up(row.schedule.timing, state.next_tick)
    _dispatch(tx, [locked[it] for it in ticks], ticks)


def ahead_of_the_clock(tx: Transaction, slack: int) -> list[int]:
    """Those whose next ticks were worked out by a clock that has since been set back."""
    later = tx.now() + slack
    return [row.id for row in schedule_rows.read_all(tx) if _is_too_far(row, later)]


def follow_the_clock(tx: Transaction, ids: Collection[int], slack: int) -> None:
    rows, clock = schedule_rows.wait_for(tx, ids).values(), tx.now()
    ahead = [row for row in rows if _is_too_far(row, clock + slack)]
    for row in ahead:
        row.state.next_tick = row.schedule.timing.first_after(clock)
    schedule_rows.save(tx, *ahead)


def _is_too_far(row: ScheduleRow, clock: int) -> bool:
    tick = row.state.next_tick or 0
    try:
        return tick > clock and row.schedule.timing.is_too_far(tick, clock)
    except (OptionError, UnreadableRow):  # which is reported when it is due
        return False


def _with_stored_keys(tx: Transaction, declared: Sequence[Schedule]) -> list[Schedule]:
    specs = [
        JobSpec(
            it.job,
            b"",
            unique_key=it.unique_key,
            hashes_payload=it.hashes_payload,
            alias_keys=it.alias_keys,
        )
        for it in declared
    ]
    specs = [*stored_keys.with_keys(specs, stored_keys.choose(tx, specs))]
    return [
        replace(
            it, job=spec.template, unique_key=spec.unique_key, hashes_payload=False, alias_keys=()
        )
        for it, spec in zip(declared, specs, strict=True)
    ]


def _unreadable(tx: Transaction, name: str) -> UnreadableSchedule | None:
    found = schedule_rows.unreadable(tx)
    return next((it for it in found if it.name == name or it.id == schedule_id(name)), None)


def _dispatch(tx: Transaction, rows: Sequence[ScheduleRow], ticks: Mapping[int, int]) -> list[Tick]:
    """`ticks` has the time of each schedule's tick, by its id."""
    live = _jobs_in_the_way(tx, rows)
    admitted = [row for row in rows if row.schedule.admits(len(live[row.id]))]
    specs = [row.schedule.job_for(ticks[row.id]) for row in admitted]
    inserted = submissions.insert(tx, Submission(specs)) if specs else []
    job_ids = {row.id: job_id for row, job_id in zip(admitted, inserted, strict=True)}
    new = {row_id: job_id for row_id, job_id in job_ids.items() if job_id not in live[row_id]}
    taken = _take_over(tx, new, behind={it for it in new if live[it]})
    for row in (row for row in rows if row.id in taken):
        row.state.jobs, row.state.last_tick = [*live[row.id], new[row.id]], ticks[row.id]
    schedule_rows.save(tx, *rows)
    return [Tick(job_ids.get(row.id), max(live[row.id], default=None)) for row in rows]


def _jobs_in_the_way(tx: Transaction, rows: Sequence[ScheduleRow]) -> dict[int, list[int]]:
    """For each schedule, the jobs that its next may not overlap. A stuck one is released."""
    exclusive = [row for row in rows if row.schedule.overlap != "allow"]
    live = schedule_rows.live_jobs(tx, exclusive)
    stuck = {row.id: row.state for row in exclusive if schedule_rows.is_stuck(live[row.id])}
    transition(tx, schedule_rows.release_first(tx, stuck))
    return {row.id: list(live.get(row.id, ())) for row in rows}


def _take_over(tx: Transaction, job_ids: Mapping[int, int], behind: Collection[int]) -> set[int]:
    """Return the schedules whose jobs are their own, and not duplicates that others dispatched."""
    found = {job.id: job for job in locks.try_jobs(tx, set(job_ids.values()))[0]}
    own = {
        row_id: job
        for row_id, job_id in job_ids.items()
        if (job := found.get(job_id)) and job.owner_id == row_id
    }
    transition(tx, [Change(job, State.WAITING) for it, job in own.items() if it in behind])
    return set(own)


def _is_synced(
    row: ScheduleRow, declared: Schedule | None, app: Sequence[str], worker_id: int | None
) -> bool:
    is_ours = worker_id is None or row.state.workers[-1:] == (worker_id,)
    return row.schedule == declared and is_ours and (not app or row.state.app == tuple(app))


def _make_room(
    tx: Transaction, ids: Collection[int], others: Collection[int] = ()
) -> dict[int, ScheduleRow]:
    """Lock these, giving a row to each of the first that has none. Return those that had one."""
    insert = tx.engine.insert_if_absent(schedules, "id")
    tx.execute_many(insert, ({"id": row_id} for row_id in sorted(ids)))
    return schedule_rows.wait_for(tx, [*ids, *others])


def _with_new_definitions(
    tx: Transaction, unreadable: Iterable[UnreadableSchedule], wanted: Mapping[int, Schedule]
) -> dict[int, ScheduleRow]:
    """Rows for those that are declared. Each keeps its state, but its ticks start again."""
    rows = [
        ScheduleRow(it.id, wanted[it.id], it.state, (None, it.stored_state))
        for it in unreadable
        if it.state and it.id in wanted
    ]
    _start_ticks(tx, rows)
    return {row.id: row for row in rows}


def _define(
    tx: Transaction,
    definitions: Sequence[Schedule],
    stored: Mapping[int, ScheduleRow],
    app: Sequence[str],
    worker_id: int | None,
) -> list[ScheduleRow]:
    rows, retimed, with_new_overlap = [], [], []
    for schedule in definitions:
        rows.append(row := ScheduleRow(schedule_id(schedule.name), schedule, ScheduleState()))
        if before := stored.get(row.id):
            row.state, row.stored = before.state, before.stored
        row.state.app = tuple(app) or row.state.app
        if worker_id is not None:
            row.state.workers = (*(it for it in row.state.workers if it != worker_id), worker_id)
        if before is None or before.schedule.timing != schedule.timing:
            retimed.append(row)
        if before and before.schedule.overlap != schedule.overlap:
            with_new_overlap.append(row)
    _start_ticks(tx, retimed)
    _cancel_buffered(tx, with_new_overlap)
    schedule_rows.save(tx, *rows, redefine=True)
    return rows


def _start_ticks(tx: Transaction, rows: Sequence[ScheduleRow]) -> None:
    if not rows:
        return
    clock = tx.now()
    first = {timing: timing.first_after(clock) for timing in {it.schedule.timing for it in rows}}
    for row in rows:
        row.state.next_tick = first[row.schedule.timing]


def _remove(tx: Transaction, rows: Sequence[ScheduleRow]) -> list[str]:
    _cancel_buffered(tx, rows)
    _delete(tx, [row.id for row in rows])
    return [row.schedule.name for row in rows]


def _delete(tx: Transaction, ids: Collection[int]) -> None:
    if ids:
        tx.send(_REMOVE, ids=list(ids))


def _cancel_buffered(tx: Transaction, rows: Sequence[ScheduleRow]) -> None:
    """Nothing would release them any more."""
    names: dict[int | None, str] = {row.id: row.schedule.name for row in rows}
    changes = []
    for job in schedule_rows.lock_buffered_jobs(tx, rows):
        error = cancelled_because(f"the schedule {names[job.owner_id]} no longer needs it")
        changes.append(Change(job, State.CANCELLED, error=error))
    transition(tx, changes)
