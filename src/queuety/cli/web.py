"""The command that serves the dashboard."""

from contextlib import suppress

import click

from queuety.cli.common import client_command
from queuety.cli.output import say
from queuety.front import default_client as client


@client_command("web")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", show_default=True)
@click.option("--port", default=8787, type=click.IntRange(0, 65535), show_default=True)
@click.option(
    "--password", envvar="QUEUETY_WEB_PASSWORD", show_envvar=True, help="With any user name."
)
@click.option("--allow-host", multiple=True, metavar="NAME", help="A name that it is reached by.")
@click.option("--read-only", is_flag=True, help="Show everything, and change nothing.")
def web(
    host: str, port: int, password: str | None, allow_host: tuple[str, ...], read_only: bool
) -> None:
    """Serve the dashboard. Any address but loopback needs a password."""
    from queuety.web.serving import Server  # only here: it needs the extra

    database = client._open()
    server = Server(host, port, password or "", allow_host, read_only)
    say(f"the dashboard of {database.engine.label} is at {server.url}")
    with suppress(KeyboardInterrupt):
        server.serve()


COMMANDS = (web,)
