"""The commands that run jobs."""

import gc
import os
import re
from collections.abc import Callable

import click

from queuety.cli.common import Callback, command
from queuety.model import values
from queuety.model.options import DEFAULT_QUEUE
from queuety.running.logs import show_logs
from queuety.settings import check_settings, load_settings

_MOST_BY_DEFAULT = 8


def _worker_options(function: Callback) -> Callback:
    options: list[Callable[[Callback], Callback]] = [
        click.option(
            "--workers",
            type=click.IntRange(1, 256),
            help="Runner processes.  [default: the usable cores, at most 8]",
        ),
        click.option(
            "--queue",
            multiple=True,
            metavar="A,B",
            help="The queues to serve, in strict order.  [default: default]",
        ),
    ]
    for option in options:
        function = option(function)
    return function


@command("work")
@_worker_options
@click.option("--once", is_flag=True, help="Run one job, if any is due, and exit.")
def work(flags: dict[str, object], queue: tuple[str, ...], workers: int | None, once: bool) -> None:
    """Run jobs until stopped."""
    _supervise(flags, queue, workers, until="ONE_JOB" if once else "STOPPED")


@command("drain")
@_worker_options
def drain(flags: dict[str, object], queue: tuple[str, ...], workers: int | None) -> None:
    """Run jobs until none is due or running."""
    _supervise(flags, queue, workers, until="DRAINED")


def _supervise(
    flags: dict[str, object], queue: tuple[str, ...], workers: int | None, until: str
) -> None:
    names = re.split(", *", ",".join(queue)) if queue else [DEFAULT_QUEUE]
    queues = [values.checked("--queue", values.queue_name, name) for name in dict.fromkeys(names)]
    load_settings(("a flag", flags))  # so that a bad setting is refused before anything starts
    gc.disable()  # these imports make many objects and no garbage
    from queuety.worker.supervisor import Supervisor, Until  # only here: it loads SQLAlchemy

    gc.freeze()
    gc.enable()
    show_logs()
    runners = workers or min(_usable_cores(), _MOST_BY_DEFAULT)
    Supervisor(check_settings(("a flag", flags)), queues, runners, Until[until]).run()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


COMMANDS = (work, drain)
