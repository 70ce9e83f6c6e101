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
    Index("buried", "id", "state = 7", only_if_partial=True),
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
    "attempt INTEGER NOT NULL",
    "failed_at BIGINT NOT NULL",
    "type_name {text} NOT NULL",
    "message {text} NOT NULL",
    "traceback {text} NOT NULL",
    "type_path {text} NOT NULL",
)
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
_SCHEMA = ("version INTEGER PRIMARY KEY", "oldest_code INTEGER NOT NULL")


def statements(engine: Engine) -> list[str]:
    return [
        *engine.create_table("queuety_jobs", _JOBS, *_JOB_INDEXES),
        *engine.create_table("queuety_dependencies", _DEPENDENCIES, Index("job", "job_id")),
        *engine.create_table("queuety_unique_keys", _UNIQUE_KEYS),
        *engine.create_table("queuety_failures", _FAILURES, Index("job", "job_id")),
        *engine.create_table("queuety_workers", _WORKERS),
        *engine.create_table("queuety_paused_queues", _PAUSED_QUEUES),
        *engine.create_table(
            "queuety_nudges", _NUDGES, Index("gate", "gate"), Index("due", "due_at")
        ),
        *engine.create_table("queuety_marks", _MARKS, *_MARK_INDEXES),
        *engine.create_table("queuety_gate_locks", _GATE_LOCKS),
        *engine.create_table("queuety_budgets", _BUDGETS),
        *engine.create_table("queuety_schema", _SCHEMA),
    ]
