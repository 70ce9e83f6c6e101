"""What the commands have in common: their flags, and how they reach the app and its database."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from queuety.model import values
from queuety.running.startup import load_app

Callback = Callable[..., None]

job_id_argument = click.argument("job_id", metavar="ID", type=int)
limit_option = click.option(
    "--limit", type=click.IntRange(1, values.MAX_COUNT), default=50, help="[default: 50]"
)


def queue_names(flags: Sequence[str]) -> list[str]:
    """From `--queue a,b --queue c`."""
    names = re.split(", *", ",".join(flags)) if flags else []
    return [values.checked("--queue", values.queue_name, name) for name in dict.fromkeys(names)]


def command(name: str) -> Callable[[Callback], click.Command]:
    """A command that takes `--app` and `--database-url`, and is given them as `flags`."""

    def decorate(function: Callback) -> click.Command:
        @functools.wraps(function)
        def run(app: tuple[str, ...], database_url: str | None, **arguments: Any) -> None:
            function({"app": ",".join(app) or None, "database_url": database_url}, **arguments)

        made = click.command(name)(run)
        made.params += [
            click.Option(
                ["--app"], multiple=True, metavar="MODULES", help="Modules, packages or a script."
            ),
            click.Option(["--database-url"], metavar="URL", help="Such as sqlite:///queuety.db."),
        ]
        return made

    return decorate


def client_command(name: str) -> Callable[[Callback], click.Command]:
    """A command that uses the default client, once the app has had its chance to configure it."""

    def decorate(function: Callback) -> click.Command:
        @functools.wraps(function)
        def run(flags: dict[str, object], **arguments: Any) -> None:
            load_app(flags)
            function(**arguments)

        return command(name)(run)

    return decorate
