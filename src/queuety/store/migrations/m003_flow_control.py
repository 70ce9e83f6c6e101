"""Tables for fair turns, sequences, expiry and throttles. A job that uses none is not in them."""

from queuety.store.engines.base import Engine, Index
from queuety.store.migrations.steps import AddColumn, AddIndex, CreateTables

_TURNS = (
    "job_id {row_id} NOT NULL",
    "line {hash} NOT NULL",
    "niceness SMALLINT NOT NULL",
    "key_id BIGINT NOT NULL",
    "turn BIGINT NOT NULL",
    "next_turn BIGINT NOT NULL",
    "PRIMARY KEY (job_id)",
)
_TURN_INDEXES = (
    Index("order", "line, niceness, turn, job_id", needs_first_column=True),
    Index("key", "key_id, next_turn"),
)
_SEQUENCE_JOBS = (
    "job_id {row_id} NOT NULL",
    "sequence_id {hash} NOT NULL",
    "place BIGINT NOT NULL",
    "PRIMARY KEY (job_id)",
)
_SEQUENCE_INDEX = Index("order", "sequence_id, place, job_id", needs_first_column=True)
_DEADLINES = (
    "job_id {row_id} NOT NULL",
    "expires_at BIGINT NOT NULL",
    "wake_at BIGINT",
    "PRIMARY KEY (job_id)",
)
_THROTTLES = (
    "id {serial}",
    "throttle_id {hash} NOT NULL",
    "started_at BIGINT NOT NULL",
    "ends_at BIGINT NOT NULL",
)


def _statements(engine: Engine) -> list[str]:
    return [
        *engine.create_table("queuety_turns", _TURNS, *_TURN_INDEXES),
        *engine.create_table("queuety_blocked_turns", _TURNS, *_TURN_INDEXES),
        *engine.create_table("queuety_sequence_jobs", _SEQUENCE_JOBS, _SEQUENCE_INDEX),
        *engine.create_table(
            "queuety_deadlines", _DEADLINES, Index("waking", "wake_at", "wake_at IS NOT NULL")
        ),
        *engine.create_table(
            "queuety_throttles",
            _THROTTLES,
            Index("key", "throttle_id, ends_at"),
            Index("end", "ends_at"),
        ),
    ]


STEPS = (
    CreateTables(_statements, "queuety_throttles"),
    AddColumn("queuety_unique_keys", "kept_until", "BIGINT"),
    AddIndex("queuety_unique_keys", Index("kept", "kept_until", "kept_until IS NOT NULL")),
)
