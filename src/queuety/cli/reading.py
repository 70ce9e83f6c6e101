"""The commands that only look."""

import dataclasses
import textwrap

import click

import queuety.store as store
from queuety.cli.common import client_command, job_id_argument
from queuety.cli.output import (
    as_json,
    as_text,
    fields_of,
    format_option,
    print_csv,
    print_json,
    print_rows,
)
from queuety.defining import registry
from queuety.defining.definition import Definition
from queuety.front import default_client as client
from queuety.model.options import DEFAULT_QUEUE, NO_OPTIONS, max_attempts_of
from queuety.model.records import JobRecord
from queuety.model.text import one_line, printable, shortened

_FIELDS = [field.name for field in dataclasses.fields(JobRecord)]
_STATUSES = ["pending", "processing", "completed", "buried", "cancelled"]


@client_command("status")
@click.option("--queue", metavar="NAME", help="Only this queue.")
@format_option
def status(queue: str | None, style: str) -> None:
    """Count each queue's jobs by status."""
    database = client._open()
    counts = database.read(store.records.counts_by_queue)
    paused = database.read(store.queues.paused)
    served = database.read(store.queues.served)
    waits = database.read(store.records.waits_by_queue)
    rows = [
        {"queue": name}
        | {each: counts.get(name, {}).get(each, 0) for each in _STATUSES}
        | {"paused": name in paused, "served": name in served, "waiting_for": waits.get(name)}
        for name in ([queue] if queue else sorted({*counts, *paused, *served}))
    ]
    empty = f"no jobs in {one_line(database.engine.label)}"
    print_rows(rows, ["queue", *_STATUSES, "paused", "served", "waiting_for"], style, empty)


@client_command("list")
@click.option("--queue", metavar="NAME")
@click.option("--status", metavar="|".join(_STATUSES))
@click.option("--handler", metavar="NAME")
@click.option("--limit", type=int, default=50, show_default=True)
@format_option
def list_jobs(
    queue: str | None, status: str | None, handler: str | None, limit: int, style: str
) -> None:
    """List jobs, newest first."""
    jobs = client.list_jobs(queue, status, handler, limit)
    if style == "table":
        columns = ["id", "status", "queue", "handler", "attempts", "note"]
        print_rows([_summary(job) for job in jobs], columns, style, "no jobs")
    else:
        print_rows([fields_of(job) for job in jobs], _FIELDS, style, "")


@client_command("inspect")
@job_id_argument
@format_option
def inspect(job_id: int, style: str) -> None:
    """Show a job, with the traceback of each failed attempt."""
    job = client.get_job(job_id)
    if style == "json":
        print_json(job)
    elif style == "csv":
        print_csv([fields_of(job)], _FIELDS)
    else:
        _print_job(job)


@client_command("discover")
@format_option
def discover(style: str) -> None:
    """List the jobs that importing the app finds."""
    rows = [_described(each) for _, each in sorted(registry.definitions().items())]
    empty = "no jobs found; name the modules that define them with --app"
    print_rows(rows, ["name", "kind", "queue", "max_attempts"], style, empty)


def _summary(job: JobRecord) -> dict[str, object]:
    note = shortened(f"waiting for {job.waiting_for}" if job.waiting_for else job.error)
    return fields_of(job) | {"attempts": f"{job.attempts}/{job.max_attempts}", "note": note}


def _print_job(job: JobRecord) -> None:
    for name, value in fields_of(job).items():
        if name != "failures" and value is not None and (name != "depends_on" or value):
            text = as_json(value) if name == "result" else as_text(value)
            click.echo(f"{name:<13} {one_line(text)}")
    for failure in job.failures:
        detail = failure.traceback.rstrip() or f"{failure.type_name}: {failure.message}"
        click.echo(f"\nattempt {failure.attempt} failed at {as_text(failure.failed_at)}")
        click.echo(textwrap.indent(printable(detail), "    "))


def _described(definition: Definition) -> dict[str, object]:
    options = definition.options
    return {
        "name": definition.name,
        "kind": definition.kind,
        "queue": options.queue or DEFAULT_QUEUE,
        "max_attempts": max_attempts_of(NO_OPTIONS, options),
    }


COMMANDS = (status, list_jobs, inspect, discover)
