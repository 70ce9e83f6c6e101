"""The commands that change jobs, queues and the database."""

import click

from queuety.cli.common import client_command, job_id_argument
from queuety.front import default_client as client
from queuety.model.errors import JobNotFound, JobStateError
from queuety.model.statuses import JobStatus
from queuety.model.text import plural


@client_command("retry")
@job_id_argument
def retry(job_id: int) -> None:
    """Make a buried job pending again."""
    if (live := client.retry(job_id)) != job_id:
        raise JobStateError(f"job {job_id} was not retried: its unique twin, job {live}, is live")
    click.echo(f"job {job_id} is pending again")


@client_command("retry-buried")
def retry_buried() -> None:
    """Make every buried job pending again."""
    click.echo(f"retried {plural(client.retry_buried(), 'job')}")


@client_command("cancel")
@job_id_argument
def cancel(job_id: int) -> None:
    """Cancel a job and what waits on it, stopping it if it runs."""
    _report(job_id, "cancelled", client.cancel(job_id))


@client_command("bury")
@job_id_argument
def bury(job_id: int) -> None:
    """Set a job aside until it is retried, stopping it if it runs."""
    _report(job_id, "buried", client.bury(job_id))


@client_command("delete")
@job_id_argument
def delete(job_id: int) -> None:
    """Remove a job, stopping it if it runs."""
    client.delete(job_id)
    _report(job_id, "deleted", accepted=True)


@client_command("recover")
def recover() -> None:
    """Recover the jobs of workers that have stopped sending heartbeats."""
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


@client_command("migrate")
@click.option("--sql", is_flag=True, help="Print every migration as SQL, and connect to nothing.")
def migrate(sql: bool) -> None:
    """Create or upgrade the tables."""
    if sql:
        click.echo(client._sink.migration_script())
        return
    count = client.migrate()
    click.echo(f"applied {plural(count, 'migration')}" if count else "already up to date")


def _report(job_id: int, ending: str, accepted: bool) -> None:
    try:
        status = client.get_job(job_id).status
    except JobNotFound:
        status = None
    if not accepted:
        raise JobStateError(f"job {job_id} cannot be {ending}: it is already {status or 'gone'}")
    is_running = status is JobStatus.PROCESSING
    click.echo(f"job {job_id} {'is being stopped, and will be' if is_running else 'was'} {ending}")


COMMANDS = (retry, retry_buried, cancel, bury, delete, recover, purge, pause, resume, migrate)
