"""Reading the queue for people: records, lists, counts, metrics and diagnoses."""

from typing import TYPE_CHECKING

from queuety.model.lazy_imports import submodules_of

if TYPE_CHECKING:
    from queuety.store.reports import (
        action_impact,
        doctor_checks,
        event_log,
        flow_reports,
        job_lists,
        job_records,
        metrics,
        queue_stats,
        step_records,
        stream_tails,
        worker_records,
    )

    __all__ = [
        "action_impact",
        "doctor_checks",
        "event_log",
        "flow_reports",
        "job_lists",
        "job_records",
        "metrics",
        "queue_stats",
        "step_records",
        "stream_tails",
        "worker_records",
    ]
else:
    __getattr__ = submodules_of(__name__)
