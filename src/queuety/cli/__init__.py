"""The `queuety` command."""

import io
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from queuety.cli import (
    artifacts,
    batches,
    budgets,
    change_jobs,
    dispatch,
    health,
    keys,
    log,
    metrics,
    schedules,
    show_jobs,
    streams,
    web,
    webhooks,
    work,
    workflows,
)
from queuety.model.errors import AppError, QueuetyError
from queuety.model.text import one_line, printable, without_passwords


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="queuety")
def commands() -> None:
    """Background jobs, kept in the SQL database you already have."""


for module in (
    *(work, dispatch, show_jobs, change_jobs, budgets, schedules, batches, workflows),
    *(streams, artifacts, health, log, metrics, webhooks, keys, web),
):
    for command in module.COMMANDS:
        commands.add_command(command)


def main(arguments: Sequence[str] | None = None, name: str = "queuety") -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(commands.main(arguments, name, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message().replace("\n\t", " "), error.exit_code)  # a list of choices
    except click.Abort:
        sys.exit(130)
    except QueuetyError as error:
        if isinstance(error, AppError) and error.traceback:  # the app's mistake, not the command's
            click.echo(printable(error.traceback), err=True, nl=False)
        _fail(str(error), 1)


def _fail(message: str, code: int) -> NoReturn:
    click.echo(f"queuety: {without_passwords(one_line(message))}", err=True)
    sys.exit(code)
