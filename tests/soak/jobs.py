"""The soak's one job, which writes down each run of it as that starts and ends."""

import os
import time

from support.events import note

import queuety

SUPERVISOR = os.getppid()  # now, since a run may start just after it has been killed


@queuety.task(max_attempts=100, backoff=0, timeout=3)
def work(
    label: int,
    seconds: float,
    parents: tuple[int, ...] = (),  # from here on, only what the audit should find to be so
    not_before: float = 0.0,
    key: str | None = None,
    group: str | None = None,
):
    job = queuety.current_job()
    note("start", job=job.id, attempt=job.attempt, supervisor=SUPERVISOR)
    time.sleep(seconds)
    note("end", job=job.id)
    return [job.attempt, os.getpid()]
