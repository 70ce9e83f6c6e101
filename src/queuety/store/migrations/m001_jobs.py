"""The first schema. A migration names no constant of the code, which may change after it."""

from queuety.store.engines.base import Engine, Index

_JOBS = (
    "id {serial}",
    "state SMALLINT NOT NULL",
    "queue {name} NOT NULL",
    "niceness SMALLINT NOT NULL",  # minus the priority: not every engine has descending indexes
    "handler {name} NOT NULL",
    "attempts INTEGER NOT NULL DEFAULT 0",
    "max_attempts INTEGER NOT NULL",
    "resolved SMALLINT NOT NULL",
    "waiting_on INTEGER NOT NULL",
    "worker_id BIGINT",
    "claim BIGINT",
    "stop_as SMALLINT",
    "unique_key {hash}",
    "unique_until_start SMALLINT NOT NULL",
    "owner_kind SMALLINT",
    "owner_id BIGINT",
    "owner_part BIGINT",
    "created_at BIGINT NOT NULL",
    "available_at BIGINT NOT NULL",
    "started_at BIGINT",
    "finished_at BIGINT",
    "unknown_since BIGINT",
    "held_by {hash}",
    "runs_alone SMALLINT",
    # What may be large comes last, so that SQLite can read the rest without passing over it.
    "error {text}",
    "options {bytes}",
    "limits {bytes}",
    "progress {bytes}",
    "result {bytes}",
    "payload {bytes} NOT NULL",
)
# None of these grows with jobs that are of no use to it.
_JOB_INDEXES = (
    Index("ready", "queue, niceness, id", "state = 0"),
    Index("scheduled", "available_at", "state = 1", is_sparse=True),
    Index("held", "held_by, niceness, id", "held_by IS NOT NULL"),
    Index("running", "worker_id", "state = 4", only_if_partial=True),
    Index("finished", "finished_at", "state IN (5, 6)", is_sparse=True),
    Index(
        "aside",
        "state, queue, niceness, id",
        "state != 0 AND state != 4 AND state != 5",  # for an IN, SQLite builds a table on each row
        only_if_partial=True,
    ),
    Index("buried", "id", "state = 7", only_if_partial=True),
    Index(
        "open",
        "owner_id, owner_kind",
        "owner_id IS NOT NULL AND state IN (0, 1, 2, 3, 4, 7)",
        is_sparse=True,
    ),
)
_DEPENDENCIES = (
    "parent_id BIGINT NOT NULL",
    "job_id BIGINT NOT NULL",
    "PRIMARY KEY (parent_id, job_id)",
)
_UNIQUE_KEYS = ("unique_key {hash} PRIMARY KEY", "job_id BIGINT")
_FAILURES = (
    "id {serial}",
    "job_id BIGINT NOT NULL",
    "kind SMALLINT NOT NULL",
    "attempt INTEGER NOT NULL",
    "started_at BIGINT",
    "failed_at BIGINT NOT NULL",
    "type_name {text} NOT NULL",
    "message {text} NOT NULL",
    "traceback {text} NOT NULL",
    "type_path {text} NOT NULL",
)
_FAILURE_INDEXES = (Index("job", "job_id"), Index("time", "failed_at"))
_WORKERS = (
    "id BIGINT PRIMARY KEY",
    "host {text} NOT NULL",
    "pid INTEGER NOT NULL",
    "queues {bytes} NOT NULL",
    "stale_after BIGINT NOT NULL",
    "started_at BIGINT NOT NULL",
    "heartbeat_at BIGINT NOT NULL",
    "unsettled {bytes}",
)
_PAUSED_QUEUES = ("queue {name} PRIMARY KEY",)
_NUDGES = ("id {serial}", "gate {hash} NOT NULL", "due_at BIGINT NOT NULL")
_MARKS = (
    "id {serial}",
    "gate {hash} NOT NULL",
    "job_id BIGINT NOT NULL",
    "claim BIGINT NOT NULL",
    "marked_at BIGINT NOT NULL",
    "expires_at BIGINT NOT NULL",
)
_MARK_INDEXES = (Index("gate", "gate, marked_at"), Index("expiry", "expires_at"))
_GATE_LOCKS = ("name {hash} PRIMARY KEY",)
_BUDGETS = ("gate {hash} PRIMARY KEY", "kind SMALLINT", "name {name}", "units INTEGER")
_SCHEDULES = ("id BIGINT PRIMARY KEY", "wake_at BIGINT", "standing {bytes}", "definition {bytes}")
_TIMES = ("created_at BIGINT NOT NULL", "wake_at BIGINT", "finished_at BIGINT")
_WAKING = Index("waking", "wake_at", "wake_at IS NOT NULL")
_FINISHED = Index("finished", "finished_at", "finished_at IS NOT NULL")
_BATCHES = (
    "id {serial}",
    "total INTEGER NOT NULL",
    "pending INTEGER NOT NULL",
    "failed INTEGER NOT NULL",
    "cancelled INTEGER NOT NULL",
    "is_cancelled SMALLINT NOT NULL",
    "moments_past SMALLINT NOT NULL",
    *_TIMES,
    "terms {bytes} NOT NULL",
)
_RUNS = (
    "id {serial}",
    "status SMALLINT NOT NULL",
    "parent_id BIGINT",
    "root_id BIGINT",
    "unique_key {hash}",
    *_TIMES,
    "progress {bytes} NOT NULL",
    "plan {bytes} NOT NULL",
    "state {bytes} NOT NULL",
)
_RUN_INDEXES = (
    _WAKING,
    _FINISHED,
    Index("family", "root_id", "root_id IS NOT NULL"),
    Index("status", "status, id"),
)
_RUN_PARTS = (
    "run_id BIGINT NOT NULL",
    "shelf SMALLINT NOT NULL",
    "number BIGINT NOT NULL",
    "data {bytes} NOT NULL",
    "PRIMARY KEY (run_id, shelf, number)",
)
_ROLLUPS = (
    "id {serial}",
    "level SMALLINT NOT NULL",
    "counted_at BIGINT NOT NULL",
    "data {bytes} NOT NULL",
)
_WEBHOOKS = ("id {serial}", "removed_at BIGINT", "definition {bytes} NOT NULL")
_SCHEMA = ("version INTEGER PRIMARY KEY", "oldest_code INTEGER NOT NULL")


def statements(engine: Engine) -> list[str]:
    return [
        *engine.create_table("queuety_jobs", _JOBS, *_JOB_INDEXES),
        *engine.create_table("queuety_dependencies", _DEPENDENCIES, Index("job", "job_id")),
        *engine.create_table("queuety_unique_keys", _UNIQUE_KEYS),
        *engine.create_table("queuety_failures", _FAILURES, *_FAILURE_INDEXES),
        *engine.create_table("queuety_workers", _WORKERS),
        *engine.create_table("queuety_paused_queues", _PAUSED_QUEUES),
        *engine.create_table(
            "queuety_nudges", _NUDGES, Index("gate", "gate"), Index("due", "due_at")
        ),
        *engine.create_table("queuety_marks", _MARKS, *_MARK_INDEXES),
        *engine.create_table("queuety_gate_locks", _GATE_LOCKS),
        *engine.create_table("queuety_budgets", _BUDGETS),
        *engine.create_table("queuety_schedules", _SCHEDULES, _WAKING),
        *engine.create_table("queuety_batches", _BATCHES, _WAKING, _FINISHED),
        *engine.create_table("queuety_runs", _RUNS, *_RUN_INDEXES),
        *engine.create_table("queuety_run_parts", _RUN_PARTS),
        *engine.create_table("queuety_rollups", _ROLLUPS, Index("time", "level, counted_at")),
        *engine.create_table("queuety_webhooks", _WEBHOOKS),
        *engine.create_table("queuety_schema", _SCHEMA),
    ]
