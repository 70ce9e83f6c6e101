"""The command that tells what has happened to jobs."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

import queuety.store as store
from queuety.cli.output import format_option, print_csv, print_json, say
from queuety.cli.shared_flags import client_command
from queuety.default_client import default_client as client
from queuety.model import validators
from queuety.model.errors import DatabaseError, OptionError
from queuety.model.schedules.ticks import interval
from queuety.model.text import one_line, shortened
from queuety.model.times import SECOND, from_stored, micros, to_stored

if TYPE_CHECKING:
    from queuety.store.db.database import Database
    from queuety.store.reports.event_log import Line, LogFilter

_EVENTS = ["started", "completed", "failed", "retried", "buried", "cancelled"]
_COLUMNS = ["at", "event", "job_id", "handler", "queue", "attempt", "detail"]
_POLL_SECONDS = 0.5
_OVERLAP = 3 * SECOND  # since a row is seen only some time after the time that it bears


@client_command("log")
@click.option("--job", type=int, metavar="ID")
@click.option("--workflow", type=int, metavar="ID", help="The jobs of this run and its children.")
@click.option("--handler", metavar="NAME")
@click.option("--event", type=click.Choice(_EVENTS))
@click.option("--since", metavar="TIME", help="Such as 15m, or 2030-01-31T18:00 in UTC.")
@click.option(
    "--limit", type=click.IntRange(1, validators.MAX_COUNT), help="[default: 50, or all --since]"
)
@click.option("--follow", is_flag=True, help="Go on printing until stopped.")
@format_option
def log(
    job: int | None,
    workflow: int | None,
    handler: str | None,
    event: str | None,
    since: str | None,
    limit: int | None,
    follow: bool,
    style: str,
) -> None:
    """Show the latest starts, endings, failures and retries, oldest first."""
    database = client._open()
    now = database.read(lambda tx: tx.now())
    wanted = store.reports.event_log.LogFilter(
        None if job is None else validators.row_id("job", job),
        None if workflow is None else validators.row_id("workflow run", workflow),
        validators.optional("--handler", validators.name, handler),
        event,
        0 if since is None else _parse_since(since, now),
    )
    database.read(store.reports.event_log.require_subjects, wanted)
    most = limit or (validators.MAX_COUNT if since else 50)
    if follow:
        for number, lines in enumerate(_following(database, wanted, most)):
            _print(lines, style, is_first=not number)
        return
    lines = database.read(store.reports.event_log.latest, wanted, most)
    if style == "json":
        print_json([*map(_fields, lines)])
    elif lines or style == "csv":
        _print(lines, style, is_first=True)
    else:
        click.echo("no events")


def _following(database: "Database", wanted: "LogFilter", limit: int) -> Iterator[list["Line"]]:
    """Each look reaches back before the last, and tells what that one had not seen."""
    first, seen, now = database.read(
        store.reports.event_log.begin_following, wanted, limit, _OVERLAP
    )
    yield first
    while True:
        time.sleep(_POLL_SECONDS)
        recent = wanted._replace(since=now - _OVERLAP)
        now, lines = _look(database, recent)
        yield [line for line in lines if line not in seen]
        seen = set(lines)


def _look(database: "Database", wanted: "LogFilter") -> tuple[int, list["Line"]]:
    """It outlasts an outage, as workers do."""
    is_told = False
    while True:
        try:
            now = database.read(lambda tx: tx.now())
            return now, database.read(store.reports.event_log.around, wanted, validators.MAX_COUNT)
        except DatabaseError as error:
            if not is_told:
                click.echo(f"queuety: still trying: {one_line(str(error))}", err=True)
            is_told = True
            time.sleep(_POLL_SECONDS)


def _parse_since(text: str, now: int) -> int:
    with suppress(ValueError):  # first, since 20300131 is also a number of seconds
        given = datetime.fromisoformat(text)
        return to_stored(given if given.tzinfo else given.replace(tzinfo=UTC))
    with suppress(ValueError):
        return max(now - micros(interval(text)), 0)
    raise OptionError(f"--since must be an interval such as 15m, or an ISO time, not {text!r:.80}")


def _print(lines: Sequence["Line"], style: str, *, is_first: bool) -> None:
    if style == "csv":
        print_csv([*map(_fields, lines)], _COLUMNS, header=is_first)
        sys.stdout.flush()
        return
    for line in lines:
        say(json.dumps(_fields(line)) if style == "json" else _sentence(line))


def _fields(line: "Line") -> dict[str, object]:
    return line._asdict() | {"at": f"{from_stored(line.at):%Y-%m-%dT%H:%M:%S.%fZ}"}


def _sentence(line: "Line") -> str:
    at = f"{from_stored(line.at):%Y-%m-%d %H:%M:%S.%f}"[:-3]
    attempt = f", attempt {line.attempt}" if line.attempt else ""
    detail = f": {shortened(line.detail, 200)}" if line.detail else ""
    return f"{at} {line.event:<9} job {line.job_id} ({line.handler}){attempt}{detail}"


COMMANDS = (log,)
