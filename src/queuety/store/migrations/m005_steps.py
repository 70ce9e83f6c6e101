"""Tables for steps, signals and child jobs. A job that uses none of them is in none."""

from queuety.store.engines.base import Engine, Index
from queuety.store.migrations.steps import AddColumn, CreateTables

_CHECKPOINTS = (
    "id {serial}",
    "job_id BIGINT NOT NULL",
    "started_at BIGINT NOT NULL",
    "finished_at BIGINT NOT NULL",
    "entry {bytes} NOT NULL",
    "result {bytes}",
)
_SIGNALS = (
    "id {serial}",
    "job_id BIGINT NOT NULL",
    "key_id {hash}",
    "name {name} NOT NULL",
    "wait_id {hash}",
    "sent_at BIGINT NOT NULL",
    "is_unread SMALLINT NOT NULL",
    "data {bytes}",
    "UNIQUE (job_id, key_id)",
)
_CHILDREN = (
    "parent_id BIGINT NOT NULL",
    "job_id BIGINT NOT NULL",
    "relation SMALLINT NOT NULL",
    "is_awaited SMALLINT",
    "cancel_at BIGINT",
    "PRIMARY KEY (parent_id, job_id)",
)
_CHILDREN_INDEXES = (
    Index("job", "job_id"),
    Index("awaited", "is_awaited, job_id", "is_awaited IS NOT NULL"),
    Index("cancelling", "cancel_at", "cancel_at IS NOT NULL"),
)
_CHILD_ENDINGS = (
    "id {serial}",
    "parent_id BIGINT NOT NULL",
    "job_id BIGINT NOT NULL",
    "state SMALLINT NOT NULL",
    "ended_at BIGINT NOT NULL",
    "wake_at BIGINT",
    "error {text}",
    "result {bytes}",
)
_ENDINGS_INDEXES = (
    Index("parent", "parent_id, id"),
    Index("waking", "wake_at", "wake_at IS NOT NULL"),
)


def _statements(engine: Engine) -> list[str]:
    return [
        *engine.create_table("queuety_checkpoints", _CHECKPOINTS, Index("job", "job_id, id")),
        *engine.create_table("queuety_signals", _SIGNALS, Index("job", "job_id, is_unread, id")),
        *engine.create_table("queuety_children", _CHILDREN, *_CHILDREN_INDEXES),
        *engine.create_table("queuety_child_endings", _CHILD_ENDINGS, *_ENDINGS_INDEXES),
    ]


STEPS = (
    CreateTables(_statements, "queuety_child_endings"),
    AddColumn("queuety_jobs", "step_flags", "SMALLINT"),
    AddColumn("queuety_jobs", "current_wait", "{bytes}"),
)
