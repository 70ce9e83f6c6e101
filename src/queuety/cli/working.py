"""The commands that run jobs."""

import gc
import math
import os
import re
import time
from collections.abc import Callable

import click

from queuety.cli.common import Callback, command
from queuety.model import values
from queuety.model.options import DEFAULT_QUEUE
from queuety.running.logs import show_logs
from queuety.settings import check_settings, load_settings
from queuety.worker.scaling import Scaling

_MOST_BY_DEFAULT = 8
_RUNNERS = click.IntRange(1, 256)


def _worker_options(function: Callback) -> Callback:
    options: list[Callable[[Callback], Callback]] = [
        click.option(
            "--workers",
            type=_RUNNERS,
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
@click.option("--min-workers", type=_RUNNERS, help="The fewest runners of a pool that adapts.")
@click.option("--max-workers", type=_RUNNERS, help="The most runners of a pool that adapts.")
@click.option(
    "--max-time", type=float, metavar="SECONDS", help="Stop then, and start only what will fit."
)
def work(
    flags: dict[str, object],
    queue: tuple[str, ...],
    workers: int | None,
    once: bool,
    min_workers: int | None,
    max_workers: int | None,
    max_time: float | None,
) -> None:
    """Run jobs until stopped."""
    stop_at = time.monotonic() + (values.optional("--max-time", values.span, max_time) or math.inf)
    scaling = _scaling(workers, min_workers, max_workers)
    _supervise(
        flags, queue, Scaling(1, 1) if once else scaling, "ONE_JOB" if once else "STOPPED", stop_at
    )


@command("drain")
@_worker_options
def drain(flags: dict[str, object], queue: tuple[str, ...], workers: int | None) -> None:
    """Run jobs until none is due or running."""
    _supervise(flags, queue, _scaling(workers, None, None), "DRAINED", stop_at=math.inf)


def _scaling(workers: int | None, fewest: int | None, most: int | None) -> Scaling:
    usual = workers or min(_usable_cores(), _MOST_BY_DEFAULT)
    if not (fewest or most):
        return Scaling(usual, usual)
    if workers:
        raise click.UsageError("give either --workers, or --min-workers and --max-workers")
    if fewest and most and fewest > most:
        raise click.UsageError("--min-workers must not be more than --max-workers")
    return Scaling(fewest or 1, most or max(fewest or 1, usual))


def _supervise(
    flags: dict[str, object], queue: tuple[str, ...], scaling: Scaling, until: str, stop_at: float
) -> None:
    names = re.split(", *", ",".join(queue)) if queue else [DEFAULT_QUEUE]
    queues = [values.checked("--queue", values.queue_name, name) for name in dict.fromkeys(names)]
    load_settings(("a flag", flags))  # so that a bad setting is refused before anything starts
    gc.disable()  # these imports make many objects and no garbage
    from queuety.worker.supervisor import Supervisor, Until  # only here: it loads SQLAlchemy

    gc.freeze()
    gc.enable()
    show_logs()
    Supervisor(check_settings(("a flag", flags)), queues, scaling, Until[until], stop_at).run()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


COMMANDS = (work, drain)
