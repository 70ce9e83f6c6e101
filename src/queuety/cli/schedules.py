"""The commands for schedules."""

from typing import Any

import click
from msgspec import json

import queuety.store as store
from queuety.admin import parsed, run_schedule
from queuety.builders.schedules import new_schedule
from queuety.cli.dispatch import HandlerLookup
from queuety.cli.output import format_option, print_rows, say, say_aside
from queuety.cli.shared_flags import client_command, command
from queuety.default_client import default_client as client
from queuety.model import validators
from queuety.model.jobs.payload_notes import without_notes
from queuety.model.secret_values import masked
from queuety.model.times import if_stored, shown
from queuety.runner.loaded_app import load_app

_COLUMNS = ["name", "when", "handler", "queue", "overlap", "paused", "declared_in"]
_COLUMNS += ["next_tick", "last_tick", "last_job", "payload"]

_name_argument = click.argument(
    "name", callback=lambda _, __, it: validators.checked("NAME", validators.name, it)
)


@command("add")
@click.argument("handler")
@click.option("--every", metavar="INTERVAL", help="Seconds, or such as '30 minutes'.")
@click.option("--cron", metavar="EXPRESSION", help="Such as '0 3 * * *'.")
@click.option("--tz", metavar="ZONE", help="For --cron.  [default: UTC]")
@click.option("--name", metavar="NAME", help="[default: HANDLER]")
@click.option("--overlap", type=click.Choice(["allow", "skip", "buffer"]), default="allow")
@click.option("--payload", metavar="JSON", help="An object.  [default: {}]")
@click.option("--queue", metavar="NAME")
@click.option("--priority", metavar="low|normal|high|urgent")
def add(
    flags: dict[str, object],
    handler: str,
    payload: str | None,
    name: str | None,
    overlap: str,
    **options: Any,
) -> None:
    """Dispatch a job by its name, every so often or by a cron expression."""
    settings, finder = load_app(flags)
    HandlerLookup(finder, warns=bool(settings.app)).looked_up({"handler": handler})
    when = (options.pop("every"), options.pop("cron"), options.pop("tz"))
    new = new_schedule(handler, parsed(payload or "{}", "--payload"), when, name, overlap, options)
    row = client._open().write(store.owners.schedules.add, new)
    say(f"added {new.name}, which first ticks at {shown(row.state.next_tick or 0)}")


@client_command("list")
@format_option
def list_schedules(style: str) -> None:
    """List the schedules, with their next and last ticks."""
    rows = [_fields(row) for row in client._open().read(store.owners.schedule_rows.read_all)]
    print_rows(
        rows,
        _COLUMNS[:-1] if style == "table" else _COLUMNS,
        style,
        "no schedules; a worker adds the app's as it starts",
    )
    for it in client._open().read(store.owners.schedule_rows.unreadable):
        say_aside(f"the schedule {it.name} does not tick: {it.problem}")


@client_command("remove")
@_name_argument
def remove(name: str) -> None:
    """Remove a schedule."""
    module = client._open().write(store.owners.schedules.remove, name)
    caveat = f"; a worker that starts brings it back, if {module} declares it" if module else ""
    say(f"removed {name}{caveat}")


@client_command("pause")
@_name_argument
def pause(name: str) -> None:
    """Let a schedule's ticks pass."""
    client._open().write(store.owners.schedules.set_paused, name, True)
    say(f"paused {name}")


@client_command("resume")
@_name_argument
def resume(name: str) -> None:
    """Go on from a paused schedule's next tick."""
    client._open().write(store.owners.schedules.set_paused, name, False)
    say(f"resumed {name}")


@client_command("run")
@_name_argument
def run(name: str) -> None:
    """Dispatch a schedule's job now, if its overlap allows."""
    say(run_schedule(client, name))


def _fields(row: "store.owners.schedule_rows.ScheduleRow") -> dict[str, object]:
    it, state = row.schedule, row.state
    about = [it.name, str(it.timing), it.job.handler, it.job.queue, it.overlap]
    ticks = map(if_stored, (None if state.is_paused else state.next_tick, state.last_tick))
    payload = without_notes(json.decode(masked(bytes(it.payload))))
    last_job = state.jobs[-1] if state.jobs else None
    return dict(
        zip(
            _COLUMNS,
            [*about, state.is_paused, it.module, *ticks, last_job, payload],
            strict=True,
        )
    )


schedule = click.Group(
    "schedule",
    [add, list_schedules, remove, pause, resume, run],
    help="Add, list and control schedules.",
)

COMMANDS = (schedule,)
