"""The pages of workflows' runs."""

from collections import Counter

from queuety.model import validators
from queuety.model.output.owners import OutputOwner
from queuety.model.workflows import signals
from queuety.model.workflows.run_records import event_record
from queuety.model.workflows.run_storage import innermost
from queuety.model.workflows.runs import WorkflowStatus, workflow_status
from queuety.store.db.transaction import Transaction
from queuety.store.sql.tables import LAST_ID
from queuety.store.workflows import run_lists, run_records
from queuety.store.workflows.run_records import RunReader
from queuety.web import stale_forms
from queuety.web.pages import output
from queuety.web.pages.workflow_steps import steps_of
from queuety.web.request_params import PAGE, Facts, RequestParams

_EVENTS = 200


def list_page(tx: Transaction, params: RequestParams) -> Facts:
    wanted = run_lists.RunFilter(
        params.optional("name", validators.name),
        params.optional("status", workflow_status),
        params.optional("signal", validators.name),
        params.number("before", LAST_ID),
    )
    found = run_lists.search(tx, wanted, PAGE + 1)
    return {
        "runs": found.runs[:PAGE],
        "filters": {"name": wanted.name, "signal": wanted.signal},
        "status": wanted.status,
        "statuses": list(WorkflowStatus),
        "before": params.text("before"),
        "has_older": len(found.runs) > PAGE,
        "floor": found.floor,
    }


def run_page(tx: Transaction, params: RequestParams) -> Facts:
    reader = RunReader(tx)
    run = reader.run(params.number("run"))
    timeline = reader.timelines([run])[run.id]
    last = innermost(reader, run)
    finishing = last if not last.may_go_on and run_records.has_running_step(tx, last) else None
    expected = signals.unanswered(reader, run, with_gotos=False)
    is_thorough = bool(params.text("all"))
    undos = run_records.compensations_around(reader, run, timeline, is_bounded=not is_thorough)
    return {
        "is_still": is_thorough,
        "lacks_compensations": undos is None,
        "run": run_records.records_of(reader, [run], with_states=True)[0],
        "output": output.section(tx, OutputOwner("run", run.id)),
        "steps": steps_of(run, timeline, undos or [], finishing),
        "signal": signals.awaited_signal(reader, run) or next(iter(expected), None),
        "unread_signals": Counter(it.name for it in run.progress.signals),
        "seen": stale_forms.of_run(tx, run.id),
        "jobs": run_records.some_open_jobs(tx, run.id, PAGE)[::-1],
        "timeline": [*map(event_record, timeline[-_EVENTS:])],
        "earlier_events": max(len(timeline) - _EVENTS, 0),
    }
