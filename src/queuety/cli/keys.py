"""The commands for encryption keys."""

import time

import click

from queuety.cli.output import format_option, print_rows, say, say_aside
from queuety.cli.shared_flags import client_command, command
from queuety.default_client import default_client as client
from queuety.model.encryption import new_key
from queuety.model.text import plural

_MOST_NAMED = 10
_SECONDS_BETWEEN_LINES = 2.0


@command("generate")
def generate(flags: object) -> None:
    """Print a new key for encryption_keys."""
    click.echo(new_key())


@client_command("status")
@format_option
def status(style: str) -> None:
    """Count the rows that need each key, and those that are plain."""
    from queuety.store.encryption.encrypted_rows import KINDS
    from queuety.supervisor.maintenance.key_rotation import rows_by_key

    database = client._open()
    (counts, unreadable), ids = rows_by_key(database), database.engine.keyring.ids
    uses = dict.fromkeys(ids, "decrypts") | dict.fromkeys(ids[:1], "encrypts")
    columns = {
        kind.name: kind.name.removeprefix("parts of ").replace(" ", "_") for kind in reversed(KINDS)
    }
    rows = [
        {"key": key or "none", "use": uses.get(key, "missing") if key else "plain"}
        | {column: counts.get(key, {}).get(name, 0) for name, column in columns.items()}
        for key in dict.fromkeys([*ids, *sorted(filter(None, counts)), None])
    ]
    print_rows(rows, ["key", "use", *columns.values()], style, "")
    if unreadable:
        say_aside(f"not counted: {plural(unreadable, 'damaged row')}; run `queuety doctor`")


@client_command("rotate")
def rotate() -> None:
    """Encrypt all stored data with the first key. If it is stopped, run it again."""
    from queuety.supervisor.maintenance import key_rotation

    database, shown_at = client._open(), time.monotonic()

    def show(name: str, read: int, total: int) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= _SECONDS_BETWEEN_LINES:
            shown_at = time.monotonic()
            say_aside(f"{name}: {read:,} of {total:,}")

    result = key_rotation.rotate(database, show)
    say(f"encrypted {plural(result.done, 'row')} with the key {database.engine.keyring.ids[0]}")
    for (name, row_id), why in list(result.problems.items())[:_MOST_NAMED]:
        say_aside(f"{name}, id {row_id}: {why}")
    if result.problems:
        raise click.ClickException(f"{plural(len(result.problems), 'row')} could not be read")
    if result.left:
        raise click.ClickException(
            "some rows were locked, or other processes still encrypt with another key or with "
            "none; keep the old keys, and run this again"
        )


keys = click.Group("keys", [generate, status, rotate], help="Make and rotate encryption keys.")

COMMANDS = (keys,)
