"""The commands for workflows' runs."""

from typing import Any

import click

import queuety.admin as admin
from queuety.cli import artifacts, streams
from queuety.cli.output import fields_of, format_option, print_one, print_rows, say
from queuety.cli.shared_flags import client_command, limit_option, run_id_argument
from queuety.default_client import default_client as client
from queuety.model.text import shortened
from queuety.model.workflows.runs import WorkflowStatus

_LISTED = ["id", "name", "status", "current_step", "waiting_for", "error", "parent_id"]
_LISTED += ["created_at", "finished_at"]


@client_command("list")
@click.option("--name", help="Only runs of this workflow.")
@click.option("--signal", help="Only runs that wait for this signal, or whose child does.")
@click.option("--status", type=click.Choice([each.value for each in WorkflowStatus]))
@limit_option
@format_option
def list_runs(
    name: str | None, signal: str | None, status: str | None, limit: int, style: str
) -> None:
    """List runs, newest first."""
    runs = client._list_runs(name, status, signal, limit, with_states=False)
    rows = [{field: getattr(run, field) for field in _LISTED} for run in runs]
    if style != "table":
        print_rows(rows, _LISTED, style, "")
        return
    for row, run in zip(rows, runs, strict=True):
        row["note"] = shortened(run.error or (run.waiting_for and f"waiting for {run.waiting_for}"))
    print_rows(
        rows,
        [*_LISTED[:4], "note"],
        style,
        "no run matches" if name or signal or status else "no runs",
    )


@client_command("status")
@run_id_argument
@format_option
def status(run_id: int, style: str) -> None:
    """Show a run, with its state and what it has used of its budgets."""
    fields = fields_of(client.find_workflow(run_id)._record)
    if style == "table":
        fields["budget"] = ", ".join(_usage(*each) for each in fields["budget"].items())
    print_one(fields, style)


@client_command("timeline")
@run_id_argument
@format_option
def timeline(run_id: int, style: str) -> None:
    """Show all that has happened to a run."""
    rows = [fields_of(event) for event in client.find_workflow(run_id).timeline()]
    print_rows(rows, ["at", "event", "step", "job_id", "detail"], style, "")


@client_command("signal")
@run_id_argument
@click.argument("name")
@click.option("--data", metavar="JSON")
@click.option("--key", help="Ignore a repeat of this signal with the same key.")
@click.option("--wait-id", help="Answer only this wait, which `status` shows.")
def signal(run_id: int, name: str, data: str | None, key: str | None, wait_id: str | None) -> None:
    """Send a run a signal, which it keeps if it is not yet waiting for it."""
    value = admin.parsed(data or "null", "--data", Any)
    say(admin.signal_run(client, run_id, name, value, key, wait_id))


@client_command("pause")
@run_id_argument
def pause(run_id: int) -> None:
    """Start none of a run's jobs."""
    say(admin.set_run_status(client, run_id, "paused"))


@client_command("resume")
@run_id_argument
def resume(run_id: int) -> None:
    """Let a paused run go on."""
    say(admin.set_run_status(client, run_id, "resumed"))


@client_command("cancel")
@run_id_argument
def cancel(run_id: int) -> None:
    """Stop a run, and compensate its steps."""
    say(admin.set_run_status(client, run_id, "cancelled"))


@client_command("retry")
@run_id_argument
@click.option("--max-cost-units", type=int, metavar="N", help="Give it this budget instead.")
def retry(run_id: int, max_cost_units: int | None) -> None:
    """Have a failed run go on from the step that failed."""
    say(admin.retry_run(client, run_id, max_cost_units=max_cost_units))


def _usage(budget: str, it: dict[str, int | None]) -> str:
    return f"{budget} {it['used']:,}" + ("" if it["max"] is None else f" of {it['max']:,}")


workflow = click.Group(
    "workflow",
    [
        list_runs,
        status,
        timeline,
        signal,
        pause,
        resume,
        cancel,
        retry,
        streams.of_run,
        artifacts.of_run,
    ],
    help="List, inspect and control workflows' runs.",
)

COMMANDS = (workflow,)
