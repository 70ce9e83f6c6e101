"""The list of jobs, and the page of one job."""

from queuety.model import validators
from queuety.model.jobs.states import JobStatus
from queuety.model.output.owners import OutputOwner
from queuety.model.times import from_stored
from queuety.store.db.transaction import Transaction
from queuety.store.reports import job_lists, job_records, step_records
from queuety.store.sql.tables import LAST_ID
from queuety.web.pages import output
from queuety.web.pages.time_line import time_line
from queuety.web.request_params import PAGE, Facts, RequestParams

_MOST_CHECKPOINTS = 200
_LARGEST_RESULT = 10_000  # bytes


def list_page(tx: Transaction, params: RequestParams) -> Facts:
    wanted = job_lists.JobFilter(
        params.optional("queue", validators.name),
        params.optional("status", validators.status),
        params.optional("handler", validators.name),
        params.optional("search", validators.search),
        params.number("before", LAST_ID),
        params.optional("signal", validators.name),
    )
    # A first page must be quick. Whoever goes on from it would rather wait than click again.
    is_going_on = wanted.is_filtered and wanted.before != LAST_ID
    page = job_lists.page(tx, wanted, PAGE, job_lists.LARGE if is_going_on else job_lists.SMALL)
    return {
        "jobs": job_lists.in_order(page.ids, job_records.summaries(tx, page.ids)),
        "filters": {name: it for name, it in wanted._asdict().items() if name != "before"},
        "search": wanted.search,
        "statuses": [it for it in JobStatus if it is not JobStatus.FAILED],
        "before": params.text("before"),
        "next_before": page.next_before,
        "has_more": page.has_more,
        "is_still": is_going_on or bool(wanted.search),
    }


def job_page(tx: Transaction, params: RequestParams) -> Facts:
    details = job_records.get_details(tx, params.number("job"))
    job = details.job
    dependents = job_records.dependents(tx, job.id, PAGE + 1)
    steps = step_records.latest_steps(tx, job.id, _MOST_CHECKPOINTS, _LARGEST_RESULT)
    children = step_records.children_of(tx, job.id, PAGE + 1)
    return details._asdict() | {
        "output": output.section(tx, OutputOwner("job", job.id)),
        "steps": time_line(steps.records, from_stored(tx.now())),
        "has_earlier_steps": steps.has_earlier,
        "awaited": step_records.awaited_signals(tx, job.id),
        "parent_id": step_records.parent_of(tx, job.id),
        "children": job_records.summaries(tx, children[:PAGE])[::-1],
        "has_more_children": len(children) > PAGE,
        "parents": job_records.summaries(tx, job.depends_on[:PAGE])[::-1],
        "dependents": job_records.summaries(tx, dependents[:PAGE])[::-1],
        "has_more_parents": len(job.depends_on) > PAGE,
        "has_more_dependents": len(dependents) > PAGE,
    }
