"""The pages of workflows' runs."""

from queuety.model.workflows.runs import WorkflowStatus
from queuety.store.tables import LAST_ID
from queuety.store.transaction import Transaction
from queuety.store.workflows import reading
from queuety.web import seen
from queuety.web.asked import PAGE, Asked, Facts
from queuety.web.steps import awaited_signal, steps_of

_EVENTS = 200


def listing(tx: Transaction, asked: Asked) -> Facts:
    status = asked.optional("status", _status)
    found = reading.list_runs(tx, status, PAGE + 1, asked.number("before", LAST_ID))
    return {
        "runs": found[:PAGE],
        "status": status,
        "statuses": list(WorkflowStatus),
        "has_older": len(found) > PAGE,
    }


def page(tx: Transaction, asked: Asked) -> Facts:
    run = innermost = reading.get_bare_run(tx, asked.number("run"))
    while innermost.child_id:
        innermost = reading.get_bare_run(tx, innermost.child_id)
    timeline = reading.timeline(tx, run.id)
    return {
        "run": reading.get_run(tx, run.id),
        "steps": steps_of(run, timeline),
        "signal": awaited_signal(innermost if innermost.wait_id else run),
        "seen": seen.of_run(tx, run.id),
        "jobs": reading.open_jobs(tx, run.id, PAGE)[::-1],
        "timeline": timeline[-_EVENTS:],
        "earlier_events": max(len(timeline) - _EVENTS, 0),
    }


def _status(text: str) -> WorkflowStatus:
    if text not in list(WorkflowStatus):
        raise ValueError(f"must be one of {', '.join(WorkflowStatus)}")
    return WorkflowStatus(text)
