"""The commands that follow the stream of a job or a run."""

import json
import sys
from collections import deque
from collections.abc import Iterable

import click

import queuety.store as store
from queuety.cli.output import as_json, fields_of, format_option, print_csv
from queuety.cli.shared_flags import client_command, job_id_argument, run_id_argument
from queuety.default_client import default_client as client
from queuety.model.errors import JobNotFound
from queuety.model.output.records import Chunk
from queuety.model.text import one_line, plural, printable, shortened

_COLUMNS = ["number", "value", "discard_after"]
_REMEMBERED = 50_000  # values
_QUOTED = 40  # characters

_after_option = click.option(
    "--after",
    type=click.IntRange(0, 10**18),
    default=0,
    metavar="N",
    help="Begin after the chunk with this number.",
)


@client_command("stream")
@job_id_argument
@_after_option
@format_option
def of_job(job_id: int, after: int, style: str) -> None:
    """Print what a job emits, live, until it ends."""
    _print(client._output_of(job_id).stream(after, timeout=None), after, style)
    if not (jobs := client._open().read(store.reports.job_records.summaries, [job_id])):
        raise JobNotFound(job_id)
    _require_completed(f"job {job_id}", jobs[0].status, jobs[0].error)


@client_command("stream")
@run_id_argument
@_after_option
@format_option
def of_run(run_id: int, after: int, style: str) -> None:
    """Print what a run's steps emit, live, until it ends."""
    _print(client.find_workflow(run_id).stream(after), after, style)
    run = client.find_workflow(run_id)
    _require_completed(f"run {run_id}", run.status, run.error)


def _require_completed(which: str, status: str, error: str | None) -> None:
    if status != "completed":
        reason = f": {shortened(error, 400)}" if error else ""
        raise click.ClickException(f"the stream has ended, and {which} is {status}{reason}")


def _print(chunks: Iterable[Chunk], after: int, style: str) -> None:
    if style == "table":
        _TextWriter(after).write(chunks)
        return
    if style == "csv":
        print_csv([], _COLUMNS)
    for chunk in chunks:
        if style == "csv":
            print_csv([fields_of(chunk)], _COLUMNS, header=False)
        else:
            sys.stdout.write(f"{json.dumps(fields_of(chunk))}\n")
        sys.stdout.flush()


class _TextWriter:
    """Printed text cannot be taken back, so a line among it says what no longer holds."""

    def __init__(self, after: int) -> None:
        self._is_mid_line = False
        self._recent: deque[tuple[int, str]] = deque()  # the numbers and starts of values that hold
        self._before_those = after  # the number of the last value that the reader has besides

    def write(self, chunks: Iterable[Chunk]) -> None:
        try:
            for chunk in chunks:
                if chunk.discard_after is None:
                    self._add(chunk)
                else:
                    self._discard(chunk.discard_after)
        finally:
            self._end_line()

    def _add(self, chunk: Chunk) -> None:
        if isinstance(chunk.value, str):
            text = printable(chunk.value)
        else:
            self._end_line()
            text = f"{as_json(chunk.value)}\n"
        self._send(text)
        self._recent.append((chunk.number, text[: _QUOTED + 1]))
        if len(self._recent) > _REMEMBERED:
            self._before_those = self._recent.popleft()[0]

    def _discard(self, after: int) -> None:
        dropped = []
        while self._recent and self._recent[-1][0] > after:
            dropped.append(self._recent.pop()[1])
        if self._before_those > after:
            self._before_those, what = after, f"all that came after chunk {after}"
        elif dropped:
            start = one_line(shortened("".join(reversed(dropped)), _QUOTED))
            what = f'the last {plural(len(dropped), "value")} above, from "{start}"'
        else:
            return  # this reader came too late to see any of it
        self._end_line()
        click.secho(f"[queuety: this work is run again, so ignore {what}]", fg="yellow")

    def _end_line(self) -> None:
        if self._is_mid_line:
            self._send("\n")

    def _send(self, text: str) -> None:
        if text:
            self._is_mid_line = not text.endswith("\n")
            sys.stdout.write(text)
            sys.stdout.flush()


COMMANDS = (of_job,)
