"""Tables for streams, artifacts and spending. A job that uses none of them is in none."""

from queuety.store.engines.base import Engine, Index
from queuety.store.migrations.steps import AddColumn, CreateTables

_OUTPUTS = (
    "id {serial}",
    "owner_id BIGINT",
    "last_number BIGINT NOT NULL DEFAULT 0",
    "state {bytes}",
    "UNIQUE (owner_id)",
)
_CHUNKS = (
    "id {serial}",
    "output_id BIGINT NOT NULL",
    "last_number BIGINT NOT NULL",
    "value_count INTEGER NOT NULL",
    "job_id BIGINT NOT NULL",
    "run_id BIGINT",
    "run_part BIGINT",
    "source BIGINT",
    "discard_after BIGINT",
    "data {bytes}",
)
_CHUNKS_INDEX = Index("output", "output_id, last_number")
_ARTIFACTS = (
    "id {serial}",
    "output_id BIGINT NOT NULL",
    "job_id BIGINT NOT NULL",
    "run_id BIGINT",
    "claim BIGINT",
    "name {name} NOT NULL",
    "content_type {name} NOT NULL",
    "size BIGINT NOT NULL",
    "created_at BIGINT NOT NULL",
    "remove_at BIGINT",
)
_ARTIFACTS_INDEXES = (
    Index("output", "output_id, name"),
    Index("job", "job_id"),
    Index("removing", "remove_at", "remove_at IS NOT NULL"),
)
_PARTS = ("id {serial}", "artifact_id BIGINT NOT NULL", "number INTEGER NOT NULL", "data {bytes}")
_PARTS_INDEX = Index("artifact", "artifact_id, number")


def _statements(engine: Engine) -> list[str]:
    return [
        *engine.create_table("queuety_outputs", _OUTPUTS),
        *engine.create_table("queuety_chunks", _CHUNKS, _CHUNKS_INDEX),
        *engine.create_table("queuety_artifacts", _ARTIFACTS, *_ARTIFACTS_INDEXES),
        *engine.create_table("queuety_artifact_parts", _PARTS, _PARTS_INDEX),
    ]


STEPS = (
    CreateTables(_statements, "queuety_artifact_parts"),
    AddColumn("queuety_jobs", "spending", "{bytes}"),
    AddColumn("queuety_child_endings", "spending", "{bytes}"),
    AddColumn("queuety_children", "spending", "{bytes}"),
)
