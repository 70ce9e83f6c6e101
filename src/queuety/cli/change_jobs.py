"""The commands that change jobs, queues and the database."""

from typing import Any

import click

import queuety.admin as admin
from queuety.cli.output import say
from queuety.cli.shared_flags import client_command, job_id_argument
from queuety.default_client import default_client as client
from queuety.model.text import plural
from queuety.submit.job_specs import job_id_of


@client_command("retry")
@job_id_argument
@click.option("--max-spend", type=float, metavar="N", help="Give it this cap on spending instead.")
def retry(job_id: int, max_spend: float | None) -> None:
    """Make a buried job pending again."""
    click.echo(admin.retry_job(client, job_id, max_spend=max_spend))


@client_command("retry-buried")
def retry_buried() -> None:
    """Make every buried job pending again."""
    click.echo(f"retried {plural(client.retry_buried(), 'job')}")


@client_command("cancel")
@job_id_argument
def cancel(job_id: int) -> None:
    """Cancel a job and what waits on it, stopping it if it runs."""
    click.echo(admin.end_job(client, job_id, "cancelled"))


@client_command("bury")
@job_id_argument
def bury(job_id: int) -> None:
    """Set a job aside until it is retried, stopping it if it runs."""
    click.echo(admin.end_job(client, job_id, "buried"))


@client_command("delete")
@job_id_argument
def delete(job_id: int) -> None:
    """Remove a job, stopping it if it runs."""
    click.echo(admin.end_job(client, job_id, "deleted"))


@client_command("signal")
@job_id_argument
@click.argument("name")
@click.option("--data", metavar="JSON")
@click.option("--key", help="Ignore a repeat of this signal with the same key.")
@click.option("--wait-id", help="Answer only this wait, which `inspect` shows.")
def signal(job_id: int, name: str, data: str | None, key: str | None, wait_id: str | None) -> None:
    """Send a job a signal, which it keeps if it is not yet waiting for it."""
    value = admin.parsed(data or "null", "--data", Any)
    say(admin.signal_job(client, job_id, name, value, key, wait_id))


@client_command("fork")
@job_id_argument
@click.option("--from", "from_step", metavar="STEP", required=True, help="As `inspect` names it.")
def fork(job_id: int, from_step: str) -> None:
    """Make a new job with a job's payload, and with the steps saved before that one."""
    say(admin.fork_job(client, job_id_of(job_id), from_step))


@client_command("recover")
def recover() -> None:
    """Recover the jobs of workers that have stopped sending heartbeats.

    Also repair what waits for, or counts, a job that was deleted with SQL.
    """
    click.echo(f"recovered {plural(client.recover(), 'job')}")


@client_command("purge")
@click.option(
    "--older-than",
    type=click.FloatRange(0, 36500),
    metavar="DAYS",
    help="[default: the setting retention_days]",
)
def purge(older_than: float | None) -> None:
    """Remove old completed and cancelled jobs, and finished batches and runs."""
    count = client.purge(None if older_than is None else older_than * 86400)
    click.echo(f"purged {plural(count, 'job')}")


@client_command("pause")
@click.argument("queue")
def pause(queue: str) -> None:
    """Start no more jobs of a queue, on any worker."""
    client.pause(queue)
    click.echo(f"paused {queue}")


@client_command("resume")
@click.argument("queue")
def resume(queue: str) -> None:
    """Start a paused queue's jobs again."""
    client.resume(queue)
    click.echo(f"resumed {queue}")


@client_command("migrate", needs_a_queue=False)
@click.option("--sql", is_flag=True, help="Print every migration as SQL, and connect to nothing.")
@click.option(
    "--missing", is_flag=True, help="With --sql: connect, and print only what is missing."
)
def migrate(sql: bool, missing: bool) -> None:
    """Create or upgrade the tables."""
    if missing and not sql:
        raise click.UsageError("--missing goes with --sql")
    if sql:
        click.echo(client._sink.migration_script(only_missing=missing))
        return
    count = client._sink.migrate(report=click.echo)
    click.echo(f"applied {plural(count, 'migration')}" if count else "already up to date")


COMMANDS = (
    retry,
    retry_buried,
    cancel,
    bury,
    delete,
    signal,
    fork,
    recover,
    purge,
    pause,
    resume,
    migrate,
)
