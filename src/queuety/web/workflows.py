"""The pages of workflows' runs."""

from collections import Counter

from queuety.model import values
from queuety.model.workflows import waits
from queuety.model.workflows.books import innermost
from queuety.model.workflows.runs import WorkflowStatus, workflow_status
from queuety.model.workflows.views import event_record
from queuety.store.tables import LAST_ID
from queuety.store.transaction import Transaction
from queuety.store.workflows import listing as run_listing
from queuety.store.workflows import reading
from queuety.store.workflows.reader import RunReader
from queuety.web import seen
from queuety.web.asked import PAGE, Asked, Facts
from queuety.web.steps import steps_of

_EVENTS = 200


def listing(tx: Transaction, asked: Asked) -> Facts:
    wanted = run_listing.Wanted(
        asked.optional("name", values.name),
        asked.optional("status", workflow_status),
        asked.optional("signal", values.name),
        asked.number("before", LAST_ID),
    )
    found = run_listing.search(tx, wanted, PAGE + 1)
    return {
        "runs": found.runs[:PAGE],
        "filters": {"name": wanted.name, "signal": wanted.signal},
        "status": wanted.status,
        "statuses": list(WorkflowStatus),
        "before": asked.text("before"),
        "has_older": len(found.runs) > PAGE,
        "floor": found.floor,
    }


def page(tx: Transaction, asked: Asked) -> Facts:
    reader = RunReader(tx)
    run = reader.run(asked.number("run"))
    timeline = reader.timelines([run])[run.id]
    last = innermost(reader, run)
    finishing = last if not last.may_go_on and reading.has_running_step(tx, last) else None
    expected = waits.unanswered(reader, run, with_gotos=False)
    is_thorough = bool(asked.text("all"))
    undos = reading.compensations_around(reader, run, timeline, is_bounded=not is_thorough)
    return {
        "is_still": is_thorough,
        "lacks_compensations": undos is None,
        "run": reading.records_of(reader, [run], with_states=True)[0],
        "steps": steps_of(run, timeline, undos or [], finishing),
        "signal": waits.awaited_signal(reader, run) or next(iter(expected), None),
        "unread_signals": Counter(it.name for it in run.progress.signals),
        "seen": seen.of_run(tx, run.id),
        "jobs": reading.open_jobs(tx, run.id, PAGE)[::-1],
        "timeline": [*map(event_record, timeline[-_EVENTS:])],
        "earlier_events": max(len(timeline) - _EVENTS, 0),
    }
