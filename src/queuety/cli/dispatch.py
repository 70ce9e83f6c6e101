"""The command that dispatches jobs."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, BinaryIO

import click

from queuety.admin import parsed
from queuety.cli.output import format_option, print_csv, print_json
from queuety.cli.shared_flags import command
from queuety.default_client import default_client as client
from queuety.definitions.app.finder import Finder
from queuety.model.errors import (
    DatabaseError,
    JobNotFound,
    OptionError,
    PayloadError,
    QueuetyError,
    UnknownHandler,
)
from queuety.model.text import one_line, plural
from queuety.runner.loaded_app import load_app
from queuety.submit.job_specs import check_dispatch_options

_ESCAPED_SIZE = 6  # a line may spell each character of a payload as \uXXXX


@command("dispatch")
@click.argument("handler", required=False)
@click.option("--payload", metavar="JSON", help="An object.  [default: {}]")
@click.option(
    "--file", type=click.File("rb"), help="JSON lines, a job on each; - for standard input."
)
@click.option("--queue", metavar="NAME")
@click.option("--priority", metavar="low|normal|high|urgent")
@click.option("--delay", type=float, metavar="SECONDS")
@click.option("--max-spend", type=float, metavar="N", help="Bury it once it has spent more.")
@click.option("--metadata", metavar="JSON", help="An object to keep with the job.")
@format_option
def dispatch(
    flags: dict[str, object],
    handler: str | None,
    payload: str | None,
    file: BinaryIO | None,
    style: str,
    **options: Any,
) -> None:
    """Dispatch a job by its name, or all the jobs in a file."""
    if (handler is None) == (file is None) or (file and payload is not None):
        raise click.UsageError("give either HANDLER with its --payload, or --file")
    settings, finder = load_app(flags)
    names = HandlerLookup(finder, warns=bool(settings.app))
    if options["metadata"] is not None:
        options["metadata"] = parsed(options["metadata"], "--metadata")
    check_dispatch_options(options)  # now, so that the error does not blame a line of the file
    given = {name: value for name, value in options.items() if value is not None}
    if file is None:
        item = {"handler": handler, "payload": parsed(payload or "{}", "--payload")}
        ids = client.batch([names.looked_up(item | given)])
    else:
        ids = _dispatch_file(_Lines(file, settings.max_payload_bytes), names, given)
    _print_ids(ids, style, from_file=file is not None)


class HandlerLookup:
    """Imports each job's definition if it can, for its queue and to check its payload."""

    def __init__(self, finder: Finder, *, warns: bool) -> None:
        self._finder = finder
        self._warns = warns
        self._seen: set[str] = set()

    def looked_up(self, item: dict[str, Any]) -> dict[str, Any]:
        name = item.get("handler")
        if isinstance(name, str) and name not in self._seen:
            self._seen.add(name)
            try:
                self._finder.definition(name)
            except UnknownHandler as unknown:
                if self._warns:
                    click.echo(f"queuety: warning: {one_line(str(unknown)):.400}", err=True)
        return item


class _Lines:
    """The jobs in a file. `number` is the line of the one that was last read."""

    def __init__(self, file: BinaryIO, max_payload_bytes: int) -> None:
        self.number = 0
        self._file = file
        self._limit = _ESCAPED_SIZE * max_payload_bytes + 65536

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while line := self._file.readline(self._limit):
            self.number += 1
            if len(line) == self._limit:
                raise PayloadError("it is far longer than max_payload_bytes allows")
            try:
                text = line.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise PayloadError("it is not UTF-8; save the file in that encoding") from None
            if text.strip():
                yield _with_time(parsed(text, "it"))


def _dispatch_file(lines: _Lines, names: HandlerLookup, given: Mapping[str, object]) -> list[int]:
    try:
        return client.batch(names.looked_up(_with_flags(item, given)) for item in lines)
    except QueuetyError as error:
        if isinstance(error, DatabaseError | JobNotFound):  # found once every line has been read
            raise click.ClickException(f"{error}; nothing was dispatched") from error
        raise click.ClickException(
            f"line {lines.number}: {error}; nothing was dispatched"
        ) from error


def _with_flags(item: dict[str, Any], given: Mapping[str, object]) -> dict[str, Any]:
    return {**given, **({"delay": None} if "at" in item else {}), **item}


def _with_time(item: dict[str, Any]) -> dict[str, Any]:
    for name in ("at", "expires"):
        if isinstance(text := item.get(name), str):
            try:
                item[name] = datetime.fromisoformat(text)
            except ValueError:
                raise OptionError(f"{name} must be like 2030-01-31T09:00Z, not {text!r}") from None
    return item


def _print_ids(ids: list[int], style: str, *, from_file: bool) -> None:
    rows = [{"id": job_id} for job_id in ids]
    if style == "json":
        print_json(rows if from_file else rows[0])
    elif style == "csv":
        print_csv(rows, ["id"])
    else:
        click.echo(f"dispatched {plural(len(ids), 'job')}" if from_file else ids[0])


COMMANDS = (dispatch,)
