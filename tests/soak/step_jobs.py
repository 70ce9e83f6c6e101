"""The soak's job with steps, waits, children and output. The release has none of these."""

import os
import time

from sqlalchemy import text
from support.events import note

import queuety
from soak.jobs import PATIENT, SUPERVISOR


def _perform(name, seconds):
    """Return what tells this run of the step from any other."""
    job, mark = queuety.current_job(), f"{os.getpid()} {time.monotonic()}"
    note("step", job=job.id, name=name, supervisor=SUPERVISOR)
    job.emit(f"began {mark}")
    job.spend(1)
    time.sleep(seconds)
    job.emit(f"ended {mark}")
    note("end", job=job.id)
    if name == "last":
        job.save_artifact("report", report_for(mark))
    return mark


def report_for(mark):
    """One in ten is stored in two parts."""
    return mark.encode() * (30_000 if mark.endswith("7") else 1)


@queuety.step
def perform(name, seconds):
    return _perform(name, seconds)


@queuety.step(transaction=True)
def pay(connection):
    row = {"job": queuety.current_job().id, "mark": _perform("pay", 0.002)}
    connection.execute(text("INSERT INTO payments VALUES (:job, :mark)"), row)
    return row["mark"]


def _noted(name, mark):
    note("returned", job=queuety.current_job().id, name=name, mark=mark)
    return mark


@queuety.task(**PATIENT)
def child(parent: int, number: int):
    return _noted("child", perform("child", 0.0))


@queuety.task(**PATIENT)
def told(parent: int):
    """Dispatched inside a transactional step, so exactly once."""


@queuety.step(transaction=True)
def tell(connection):
    return told.enqueue(queuety.current_job().id).id


# Its transactions wait for a frozen server, which must not time it out.
@queuety.task(**PATIENT | {"timeout": 60})
def durable(seconds: float, is_signalled: bool):
    own = queuety.current_job().id
    marks = {"first": _noted("first", perform("first", seconds)), "pay": _noted("pay", pay())}
    spawned = queuety.spawn(child.job(own, 0))
    queuety.current_job().emit("sleeping")
    note("spending", job=own, supervisor=SUPERVISOR)
    queuety.current_job().spend(1000)
    queuety.sleep(0.05)
    _noted("slept", "")
    tell()
    try:
        queuety.wait_for_signal("go", timeout=None if is_signalled else 0.1)
        _noted("wait", "signal")
    except queuety.WaitTimeout:
        _noted("wait", "timeout")
    marks["children"] = queuety.gather([spawned, child.job(own, 1), child.job(own, 2)])
    return marks | {"last": _noted("last", perform("last", seconds))}
