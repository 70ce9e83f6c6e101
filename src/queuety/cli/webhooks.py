"""The commands for webhooks."""

import time
from typing import get_args

import click

import queuety.store as store
from queuety.cli.output import format_option, print_rows, say, say_aside
from queuety.cli.shared_flags import client_command
from queuety.default_client import default_client as client
from queuety.model import validators
from queuety.model.errors import NotFound, OptionError
from queuety.model.webhooks import Topic, Webhook, key_of, new_secret, receiver_url

_COLUMNS = ["id", "event", "url", "queue", "status"]
_AGAIN_SECONDS = 0.05


@client_command("add", needs_a_queue=False)
@click.argument("event", metavar="EVENT", type=click.Choice(get_args(Topic)))
@click.argument("url")
@click.option("--secret", metavar="whsec_...", help="To sign with.  [default: a new one]")
@click.option("--queue", metavar="NAME", help="For its deliveries.  [default: the event's]")
def add(event: Topic, url: str, secret: str | None, queue: str | None) -> None:
    """POST to URL at each job.completed, job.failed, job.buried or workflow.failed."""
    new = Webhook(
        event,
        url,
        new_secret() if secret is None else secret,
        validators.optional("--queue", validators.queue_name, queue),
    )
    for label, check, value in (("URL", receiver_url, url), ("--secret", key_of, new.secret)):
        try:
            check(value)
        except ValueError as error:  # without the value, which may be confidential
            raise OptionError(f"{label} {error}") from None
    say(f"added webhook {client._open().write(store.owners.webhooks.add, new)}")
    if secret is None:
        say(f"its secret, which is shown only now, is {new.secret}")


@client_command("list")
@format_option
def list_webhooks(style: str) -> None:
    """List the webhooks."""
    found = client._open().read(store.owners.webhooks.every)
    values = (
        (it.id, it.event, it.url, it.queue, "disabled" if it.is_disabled else "enabled")
        for it in found
    )
    rows = [dict(zip(_COLUMNS, each, strict=True)) for each in values]
    print_rows(rows, _COLUMNS, style, "no webhooks")
    for webhook_id, problem in client._open().read(store.owners.webhooks.unreadable):
        say_aside(f"webhook {webhook_id} sends nothing: {problem}")


@client_command("enable")
@click.argument("webhook_id", metavar="ID", type=int)
def enable(webhook_id: int) -> None:
    """Turn on a webhook that its receiver's answer of 410 has disabled."""
    row_id = validators.row_id("webhook", webhook_id)
    if not client._open().write(store.owners.webhooks.set_disabled, row_id, False):
        raise NotFound(f"there is no webhook {webhook_id}")
    say(f"enabled webhook {webhook_id}")


@client_command("remove")
@click.argument("webhook_id", metavar="ID", type=int)
def remove(webhook_id: int) -> None:
    """Remove a webhook, and cancel what it has not delivered."""
    database = client._open()
    database.write(store.owners.webhooks.remove, validators.row_id("webhook", webhook_id))
    while not database.write(store.owners.cancel_and_wake.cancel_deliveries, webhook_id):
        time.sleep(_AGAIN_SECONDS)
    say(f"removed webhook {webhook_id}")


webhook = click.Group(
    "webhook", [add, list_webhooks, enable, remove], help="Add, list, enable and remove webhooks."
)

COMMANDS = (webhook,)
