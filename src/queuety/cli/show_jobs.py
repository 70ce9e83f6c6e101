"""The commands that only look."""

import dataclasses
import textwrap
from typing import TYPE_CHECKING, cast

import click

import queuety.store as store
from queuety.cli import artifacts
from queuety.cli.flow_status import FlowStatus
from queuety.cli.output import (
    AtLeast,
    Row,
    as_json,
    as_text,
    fields_of,
    format_option,
    print_csv,
    print_json,
    print_rows,
    print_table,
)
from queuety.cli.shared_flags import client_command, job_id_argument
from queuety.default_client import default_client as client
from queuety.definitions import registry
from queuety.definitions.definition import Definition
from queuety.model import validators
from queuety.model.jobs.records import JobRecord
from queuety.model.options import NO_OPTIONS, resolve
from queuety.model.output.owners import OutputOwner
from queuety.model.text import one_line, printable, shortened, span
from queuety.submit.job_specs import job_id_of

if TYPE_CHECKING:
    from queuety.store.db.transaction import Transaction

_FIELDS = [field.name for field in dataclasses.fields(JobRecord)]
_EMPTY = ("depends_on", "metadata", "children", "has_stream")  # for most jobs
_STATUSES = ["pending", "processing", "completed", "buried", "cancelled"]


@client_command("status")
@click.option("--queue", metavar="NAME", help="Only this queue.")
@click.option("--exact", is_flag=True, help="Cap no count, and so read every job.")
@format_option
def status(queue: str | None, exact: bool, style: str) -> None:
    """Count each queue's jobs by status."""
    database = client._open()
    found = database.read(store.reports.queue_stats.by_queue, exact=exact)
    if queue:
        found = {queue: found.get(queue, store.reports.queue_stats.QueueStats())}
    flows = database.read(FlowStatus.read, list(found), exact)
    rows = [_queue_row(name, each, style) | flows.of(name) for name, each in found.items()]
    columns = ["queue", *_STATUSES, "paused", "served", "oldest_wait", "waiting_for"]
    empty = f"no jobs in {one_line(database.engine.label)}"
    more = ["capped", "expired", "longest_waits", "blocked_sequences"] if style == "csv" else []
    print_rows(rows, columns + more, style, empty)
    if style == "table":
        flows.print()


@client_command("list")
@click.option("--queue", metavar="NAME")
@click.option("--status", metavar="|".join(_STATUSES))
@click.option("--handler", metavar="NAME")
@click.option(
    "--search", metavar="TEXT", help="An id, or text in a handler, payload, result or error."
)
@click.option("--signal", metavar="NAME", help="Only jobs that wait for this signal.")
@click.option("--before", metavar="ID", type=click.IntRange(1, 10**18), help="Only older jobs.")
@click.option("--limit", type=int, default=50, show_default=True)
@format_option
def list_jobs(before: int | None, limit: int, style: str, **filters: str | None) -> None:
    """List jobs, newest first."""
    wanted = store.reports.job_lists.checked_filters(**filters)
    wanted = wanted._replace(before=before or wanted.before)
    limit = validators.checked("limit", validators.count, limit)
    if wanted.search:
        jobs, rest = client._open().read(_search, wanted, limit, style)
    else:
        jobs, rest = store.reports.job_lists.list_jobs(client._open(), wanted, limit), None
    if style == "table":
        columns = ["id", "status", "queue", "handler", "attempts", "note"]
        empty = "no jobs so far" if rest else "no jobs"
        print_rows([_summary(job) for job in jobs], columns, style, empty)
    else:
        print_rows([fields_of(job) for job in jobs], _FIELDS, style, "")
    if rest:
        click.echo(f"searched back to job {rest}; to go on, use --before {rest}", err=True)


@client_command("inspect")
@job_id_argument
@format_option
def inspect(job_id: int, style: str) -> None:
    """Show a job, with its steps, its artifacts and the traceback of each failed attempt."""
    details = client._open().read(store.reports.job_records.get_details, job_id_of(job_id))
    job, worker, will_be, needs_worker, *_ = details
    row = fields_of(job) | {
        "worker": worker and f"process {worker.pid} on {worker.host} ({worker.condition})",
        "will_be": will_be,
    }
    if style != "table":
        row["needs_worker"] = needs_worker  # for scripts, `waiting_for` is just the record's
    elif needs_worker:
        reasons = (job.waiting_for, f"a worker that serves the queue {job.queue}")
        row["waiting_for"] = ", and for ".join(filter(None, reasons))
    row |= {name: getattr(details, name) for name in ("fair_key", "sequence", "expires_at")}
    row |= client._open().read(_family_and_steps, job.id, style)
    row |= client._open().read(_output, job.id)
    if style == "json":
        print_json(row)
    elif style == "csv":
        print_csv([row], list(row))
    else:
        _print_job(job, row)


@client_command("discover", needs_a_queue=False)
@format_option
def discover(style: str) -> None:
    """List the jobs that importing the app finds."""
    rows = [_described(each) for _, each in sorted(registry.definitions().items())]
    empty = "no jobs found; name the modules that define them with --app"
    print_rows(rows, ["name", "kind", "queue", "max_attempts"], style, empty)


def _family_and_steps(tx: "Transaction", job_id: int, style: str) -> dict[str, object]:
    """A table leaves out large results."""
    records, everything = store.reports.step_records, validators.MAX_COUNT
    steps = records.latest_steps(tx, job_id, everything, 10_000 if style == "table" else None)
    return {
        "parent": records.parent_of(tx, job_id),
        "children": records.children_of(tx, job_id, everything),
        "steps": [fields_of(it) for it in steps.records],
    }


def _output(tx: "Transaction", job_id: int) -> dict[str, object]:
    owner = OutputOwner("job", job_id)
    return {
        "has_stream": store.reports.stream_tails.has_stream(tx, owner),
        "artifacts": [fields_of(it) for it in store.output.artifact_records.listed(tx, owner)],
    }


def _queue_row(
    name: str, queue: "store.reports.queue_stats.QueueStats", style: str
) -> dict[str, object]:
    counts = {status: queue.of(status) for status in _STATUSES}
    is_table = style == "table"
    return {
        "queue": name,
        **{
            status: AtLeast(it.number) if it.is_capped and is_table else it.number
            for status, it in counts.items()
        },
        "paused": queue.is_paused,
        "served": queue.is_served,
        "oldest_wait": span(queue.oldest_wait) if is_table else queue.oldest_wait,
        "waiting_for": queue.waiting_for,
        "capped": [status for status in counts if counts[status].is_capped],
    }


def _search(
    tx: "Transaction", wanted: "store.reports.job_lists.JobFilter", limit: int, style: str
) -> tuple[list[JobRecord], int | None]:
    page = store.reports.job_lists.page(tx, wanted, limit, store.reports.job_lists.LARGE)
    read = (
        store.reports.job_records.summaries if style == "table" else store.reports.job_records.whole
    )
    return store.reports.job_lists.in_order(page.ids, read(tx, page.ids)), page.next_before


def _summary(job: JobRecord) -> dict[str, object]:
    note = shortened(f"waiting for {job.waiting_for}" if job.waiting_for else job.error)
    return fields_of(job) | {"attempts": f"{job.attempts}/{job.max_attempts}", "note": note}


def _print_job(job: JobRecord, row: Row) -> None:
    cap = "" if job.max_spend is None else f" of {job.max_spend:,}"
    spending = {"spent": f"{job.spent:,}{cap}" if job.spent or cap else None, "max_spend": None}
    for name, value in {**row, **spending}.items():
        if (
            name not in ("failures", "steps", "artifacts")
            and value is not None
            and (name not in _EMPTY or value)
        ):
            text = as_json(value) if name == "result" else as_text(value)
            click.echo(f"{name:<13} {one_line(text)}")
    if steps := cast(list[Row], row["steps"]):
        click.echo()
        columns = ["name", "status", "started_at", "finished_at", "note"]
        print_table([{**it, "note": _step_note(it)} for it in steps], columns)
    if saved := cast(list[Row], row["artifacts"]):
        click.echo()
        print_table(
            [{**it, "artifact": it["name"]} for it in saved], ["artifact", *artifacts.COLUMNS[1:]]
        )
    for failure in job.failures:
        detail = failure.traceback.rstrip() or f"{failure.type_name}: {failure.message}"
        click.echo(f"\nattempt {failure.attempt} failed at {as_text(failure.failed_at)}")
        click.echo(textwrap.indent(printable(detail), "    "))


def _step_note(step: Row) -> str:
    if step["status"] == "waiting":
        until = step["until"] and f"until {as_text(step['until'])}"
        notes = (step["error"], until, step["wait_id"] and f"wait id {step['wait_id']}")
        return shortened("; ".join(str(it) for it in notes if it), 200) or ""
    shown = step["error"] or ("" if step["result"] is None else as_json(step["result"]))
    return shortened(str(shown), 200) or ""


def _described(definition: Definition) -> dict[str, object]:
    template = resolve(definition.name, NO_OPTIONS, definition.options).template
    return {
        "name": definition.name,
        "kind": definition.kind,
        "queue": template.queue,
        "max_attempts": template.max_attempts,
    }


COMMANDS = (status, list_jobs, inspect, discover)
