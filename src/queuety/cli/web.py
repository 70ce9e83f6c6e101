"""The command that serves the dashboard."""

import os
from contextlib import suppress

import click

from queuety.cli.output import say, say_aside
from queuety.cli.shared_flags import client_command
from queuety.default_client import default_client as client

_PASSWORD_VARIABLE = "QUEUETY_WEB_PASSWORD"


@client_command("web")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", show_default=True)
@click.option("--port", default=8787, type=click.IntRange(0, 65535), show_default=True)
@click.option(
    "--password",
    envvar=_PASSWORD_VARIABLE,
    show_envvar=True,
    help="Ask for this, with any user name, instead of printing a link that signs in.",
)
@click.option("--no-password", is_flag=True, help="Let anyone in. Only on loopback.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="A name that it is reached by.")
@click.option("--read-only", is_flag=True, help="Show everything, and change nothing.")
def web(
    host: str,
    port: int,
    password: str | None,
    no_password: bool,
    allow_host: tuple[str, ...],
    read_only: bool,
) -> None:
    """Serve the dashboard, and print a link that signs in."""
    from queuety.web.server import Server  # only here: these need the extra
    from queuety.web.sign_in import ByLink, ByPassword

    # click read the variable before the app was loaded, which may have set it from a .env file.
    password = password or os.environ.get(_PASSWORD_VARIABLE)
    if password and no_password:
        raise click.UsageError(f"--no-password cannot go with --password or {_PASSWORD_VARIABLE}")
    sign_in = None if no_password else ByPassword(password) if password else ByLink()
    database = client._open()
    server = Server(host, port, sign_in, allow_host, read_only)
    if no_password:
        say_aside(
            "there is no password: any account on this machine, or any proxy on it, can get in"
        )
    elif not password:
        say_aside(f"no {_PASSWORD_VARIABLE} is set, so this link signs in anyone who has it")
    if not server.is_loopback:
        say_aside(
            "other machines can connect, over plain HTTP: use TLS or a network that you trust"
        )
    say(f"the dashboard of {database.engine.label} is at {server.url}")
    with suppress(KeyboardInterrupt):
        server.serve()


COMMANDS = (web,)
