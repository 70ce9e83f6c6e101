"""The soak's usual job, which writes down each run of it as that starts and ends."""

import os
import time

from support.events import note

import queuety

SUPERVISOR = os.getppid()  # now, since a run may start just after it has been killed
PATIENT = {"max_attempts": 100, "backoff": 0, "timeout": 3}


@queuety.task(**PATIENT)
def work(
    label: int,
    seconds: float,
    parents: tuple[int, ...] = (),  # from here on, only what the audit should find to be so
    not_before: float = 0.0,
    key: str | None = None,
    group: str | None = None,
):
    return perform(seconds)


def perform(seconds):
    job = queuety.current_job()
    is_plain = not (job.batch_id or job.workflow_id)
    note("start", job=job.id, attempt=job.attempt, supervisor=SUPERVISOR, is_plain=is_plain)
    time.sleep(seconds)
    note("end", job=job.id)
    return [job.attempt, os.getpid()]
