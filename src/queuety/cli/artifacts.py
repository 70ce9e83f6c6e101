"""The commands that list and fetch the artifacts of a job or a run."""

import codecs
import io
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from queuety.cli.output import fields_of, format_option, print_rows
from queuety.cli.shared_flags import client_command, job_id_argument, run_id_argument
from queuety.default_client import default_client as client
from queuety.model.output.new_artifacts import PART_BYTES
from queuety.model.text import printable

if TYPE_CHECKING:
    from queuety.readers.artifacts import ArtifactFile
    from queuety.readers.output_reader import OutputReader

COLUMNS = ["name", "size", "content_type", "created_at"]


def _arguments(function: Callable[..., None]) -> Callable[..., None]:
    output = click.option(
        "--output", metavar="FILE", help="With NAME: write it here, and not to standard output."
    )
    return click.argument("name", required=False)(output(format_option(function)))


@client_command("artifact")
@job_id_argument
@_arguments
def of_job(job_id: int, **wanted: Any) -> None:
    """List a job's artifacts, or write the one with this name."""
    _list_or_write(client._output_of(job_id), **wanted)


@client_command("artifact")
@run_id_argument
@_arguments
def of_run(run_id: int, **wanted: Any) -> None:
    """List a run's artifacts, or write the one with this name."""
    _list_or_write(client.find_workflow(run_id)._output, **wanted)


def _list_or_write(
    reader: "OutputReader", name: str | None, output: str | None, style: str
) -> None:
    if name is None:
        if output is not None:
            raise click.UsageError("--output needs the NAME of an artifact")
        print_rows([fields_of(it) for it in reader.artifacts()], COLUMNS, style, "no artifacts")
        return
    if style != "table":
        raise click.UsageError("--format is for the list, so it does not go with NAME")
    path = None if output is None or output == "-" else Path(output)
    with reader.open_artifact(name) as file:
        try:
            if path:
                _save(file, path)
            elif sys.stdout.isatty():
                _show(file)
            else:
                shutil.copyfileobj(file, sys.stdout.buffer, PART_BYTES)
                sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise  # which click ends quietly
        except OSError as error:
            where = path or "standard output"
            raise click.ClickException(f"cannot write to {where}: {error.strerror}") from None


def _save(file: "ArtifactFile", path: Path) -> None:
    if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        with path.open("wb") as target:
            shutil.copyfileobj(file, target, PART_BYTES)
        return
    path = Path(os.path.realpath(path))
    unfinished = path.with_name(f".queuety-{os.urandom(8).hex()}.part")
    try:
        with unfinished.open("xb") as target:
            if path.exists():
                shutil.copymode(path, unfinished)
            shutil.copyfileobj(file, target, PART_BYTES)
            target.flush()
            os.fsync(target.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _show(file: "ArtifactFile") -> None:
    """Only its start says whether it is text, so all of it is escaped."""
    if not _is_text(file.peek(PART_BYTES)):
        raise click.ClickException(
            f"{file.artifact.name} is not UTF-8 text; use --output FILE, or redirect the output"
        )
    text, last = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace"), "\n"
    while part := text.read(PART_BYTES):
        click.echo(last := printable(part), nl=False)
    click.echo(nl=not last.endswith("\n"))


def _is_text(start: bytes) -> bool:
    try:
        return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return False


COMMANDS = (of_job,)
