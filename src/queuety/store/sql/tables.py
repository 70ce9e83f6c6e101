"""The tables as statements see them. Their types and indexes are in `migrations/`."""

from collections.abc import Iterable
from typing import Any, TypeVar, cast

from sqlalchemy import (
    ColumnElement,
    Integer,
    TableClause,
    Update,
    case,
    column,
    func,
    literal,
    table,
)
from sqlalchemy.sql.selectable import HasHints

from queuety.model.jobs.old_workers import SUFFIX
from queuety.model.jobs.states import State
from queuety.model.limits.limit import NO_SLOT
from queuety.model.options import JobTemplate
from queuety.store.sql.expressions import Sparse, now

S = TypeVar("S", bound=HasHints | Update)

# Statements are written with this prefix, and get the configured one as they are compiled.
PREFIX = "queuety_"
LAST_ID = 2**63 - 1

TEMPLATE_COLUMNS = [{"priority": "niceness"}.get(it, it) for it in JobTemplate.__struct_fields__]


def _table(name: str, columns: str, **stored_as: str) -> TableClause:
    """`stored_as` has the name in the database of each column that the code calls otherwise."""
    # A type here only says how to write a constant into a statement, and all of those are numbers.
    by_key = {key: column(stored_as.get(key, key), Integer) for key in columns.split()}
    for key, each in by_key.items():
        each.key = key
    return table(PREFIX + name, *by_key.values())


# `niceness` is minus the priority. `wait_list` also serves for a running job's slot (see
# `slot_of`), for the token of a transaction that a job waits for (see `uncommitted_jobs`), and to
# say that it is `BEHIND_IN_SEQUENCE`.
# Read `handler`, `state` and `stop_as` through `job_columns`.
jobs = _table(
    "jobs",
    " ".join(TEMPLATE_COLUMNS)
    + """ id state attempts waiting_on
    worker_id claim stop_as unique_key unique_until_start owner_kind owner_id owner_part
    created_at available_at started_at finished_at unknown_since wait_list runs_alone
    error progress result payload step_flags current_wait spending""",
    wait_list="held_by",
)
dependencies = _table("dependencies", "parent_id job_id")
cancellations = _table("cancellations", "id parent_id after_id wake_at error")
unique_keys = _table("unique_keys", "unique_key job_id kept_until")
turns = _table("turns", "job_id line niceness key_id turn next_turn")
blocked_turns = _table("blocked_turns", "job_id line niceness key_id turn next_turn")
sequence_jobs = _table("sequence_jobs", "job_id sequence_id place")
deadlines = _table("deadlines", "job_id expires_at wake_at")
throttles = _table("throttles", "id throttle_id started_at ends_at")
failures = _table(
    "failures", "id job_id kind attempt started_at failed_at type_name message traceback type_path"
)
workers = _table(
    "workers",
    """id host pid queues stale_after started_at heartbeat_at unsettled version problems
    outdated_limits""",
)
paused_queues = _table("paused_queues", "queue")
rechecks = _table("nudges", "id limit_id due_at", limit_id="gate")
rate_events = _table(
    "marks",
    "id limit_id job_id claim happened_at expires_at",
    limit_id="gate",
    happened_at="marked_at",
)
limit_locks = _table("gate_locks", "name")
budgets = _table("budgets", "limit_id kind name units", limit_id="gate")
schedules = _table("schedules", "id wake_at state definition", state="standing")
batches = _table(
    "batches",
    """id total pending failed cancelled is_cancelled callbacks_sent
    created_at wake_at finished_at plan""",
    callbacks_sent="moments_past",
    plan="terms",
)
runs = _table(
    "runs",
    "id status parent_id root_id unique_key created_at wake_at finished_at progress plan state",
)
run_parts = _table("run_parts", "run_id part_kind number data", part_kind="shelf")
rollups = _table("rollups", "id level counted_at data")
webhooks = _table("webhooks", "id removed_at definition")
hash_secrets = _table("hash_secrets", "key_id secret")
checkpoints = _table("checkpoints", "id job_id started_at finished_at entry result")
signals = _table("signals", "id job_id key_id name wait_id sent_at is_unread data")
# A child's `spending` here is as much of it as its parent has counted.
children = _table("children", "parent_id job_id relation is_awaited cancel_at spending")
child_endings = _table(
    "child_endings", "id parent_id job_id state ended_at wake_at error result spending"
)
outputs = _table("outputs", "id owner_id last_number state")
chunks = _table(
    "chunks",
    "id output_id last_number value_count job_id run_id run_part source discard_after data",
)
artifacts = _table(
    "artifacts", "id output_id job_id run_id claim name content_type size created_at remove_at"
)
artifact_parts = _table("artifact_parts", "id artifact_id number data")
schema = _table("schema", "version oldest_code")


job_handler = func.replace(jobs.c.handler, literal(SUFFIX), literal(""))
has_known_state = jobs.c.state.between(State.READY.value, State.BURIED.value)
# A job in a state that a newer version has added reads as pending, and no worker here moves it.
job_state = case((has_known_state, jobs.c.state), else_=State.BLOCKED.value)
job_stop_as = case(
    (jobs.c.stop_as.between(State.CANCELLED.value, State.DELETED.value), jobs.c.stop_as),
    (jobs.c.stop_as.is_not(None), State.BURIED.value),
)
_READ_AS: dict[str, ColumnElement[Any]] = {
    "priority": -jobs.c.niceness,
    "handler": job_handler,
    "state": job_state,
    "stop_as": job_stop_as,
}


def job_columns(names: Iterable[str], **derived: ColumnElement[Any]) -> list[ColumnElement[Any]]:
    """For the fields of a struct. `derived` has an expression for each that is not a column."""
    expressions = {**_READ_AS, **derived}
    return [expressions[name] if name in expressions else jobs.c[name] for name in names]


def force_index(index: str, statement: S, of: TableClause = jobs) -> S:
    """Add FORCE INDEX on MySQL, which has no partial indexes. Other engines ignore it.

    Its estimates count entries that have long moved on, and a scan locks whatever it reads.
    """
    name = index if index == "PRIMARY" else f"{of.name}_{index}"
    hint = {"text": f"FORCE INDEX ({name})", "selectable": of, "dialect_name": "mysql"}
    return cast(S, cast(Any, statement).with_hint(**hint))


def has_flag(flag: int) -> ColumnElement[bool]:
    is_set: ColumnElement[bool] = func.coalesce(jobs.c.step_flags, 0).op("&")(flag) != 0
    return is_set


def in_state(*states: State, of: Any = jobs) -> ColumnElement[bool]:
    """Spelt exactly as the partial indexes are, which SQLite needs in order to use them."""
    state: ColumnElement[int] = of.c.state
    return state == states[0].value if len(states) == 1 else state.in_([s.value for s in states])


# Spelt as the index of the jobs that are neither ready, running nor completed.
is_inactive = [jobs.c.state != it.value for it in (State.READY, State.RUNNING, State.COMPLETED)]
due_since = case(
    (jobs.c.available_at > jobs.c.created_at, jobs.c.available_at), else_=jobs.c.created_at
)
due_at = Sparse(jobs.c.available_at, "scheduled_key")
is_scheduled = in_state(State.SCHEDULED) & due_at.is_not(None)
is_overdue = is_scheduled & (due_at < now)  # only a worker with room makes such a job ready
still_runs = in_state(State.RUNNING) & (
    func.coalesce(jobs.c.wait_list, literal("")) != literal(NO_SLOT)
)
is_due = in_state(State.READY, State.BLOCKED) | is_overdue
# A due job with a fair key. The sum keeps a planner from looking for it by its state.
is_in_a_line = (jobs.c.state + 0 == State.BLOCKED.value) & jobs.c.wait_list.is_(None)
open_for = Sparse(jobs.c.owner_id, "open_key")
ended_at = Sparse(jobs.c.finished_at, "finished_key")
is_purgeable = in_state(State.COMPLETED, State.CANCELLED) & ended_at.is_not(None)
