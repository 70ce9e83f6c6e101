"""What the commands have in common: their flags, and how they reach the app and its database."""

import functools
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import click

import queuety.store as store
from queuety.default_client import default_client
from queuety.model import validators
from queuety.runner.loaded_app import load_app
from queuety.settings import process_settings

Callback = Callable[..., None]

job_id_argument = click.argument("job_id", metavar="ID", type=int)
run_id_argument = click.argument("run_id", metavar="ID", type=int)
limit_option = click.option(
    "--limit", type=click.IntRange(1, validators.MAX_COUNT), default=50, help="[default: 50]"
)


def queue_names(flags: Sequence[str]) -> list[str]:
    """From `--queue a,b --queue c`."""
    names = re.split(", *", ",".join(flags)) if flags else []
    return [
        validators.checked("--queue", validators.queue_name, name) for name in dict.fromkeys(names)
    ]


def missing_queue() -> tuple[str, str] | None:
    """The problem and its remedy, if the database holds no queue."""
    (sink := default_client._sink).check_location()
    with closing(store.db.database.Database(sink.settings)) as database:
        if store.db.location_checks.holds_a_queue(database):
            return None
        if database.engine.may_hold_a_queue():  # in another schema, which this names
            database.read(database.engine.check_location)
    remedy = "name its database with --database-url, or run `queuety migrate` to create one"
    if Path("manage.py").is_file() and not process_settings.names_a_database():
        remedy = "run `python manage.py queuety`, which knows the Django project's database"
    return f"there is no queue in {database.engine.label}", remedy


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


def client_command(name: str, *, needs_a_queue: bool = True) -> Callable[[Callback], click.Command]:
    """A command that uses the default client, once the app has had its chance to configure it.

    Most only read or control a queue. A new, empty one would hide that the database is wrong.
    """

    def decorate(function: Callback) -> click.Command:
        @functools.wraps(function)
        def run(flags: dict[str, object], **arguments: Any) -> None:
            load_app(flags)
            if needs_a_queue and (problem_and_remedy := missing_queue()):
                raise click.ClickException("; ".join(problem_and_remedy))
            function(**arguments)

        return command(name)(run)

    return decorate
