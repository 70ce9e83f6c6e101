"""The app for the tests of flow control. Each job notes what it really did."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from sample_jobs import hold_the_gil, note_failure, started
from support.events import await_flag, note

import queuety
from queuety import current_job


@queuety.task(backoff=0)
def run(label, seconds=0.0, fails=0):
    started(label)
    time.sleep(seconds)
    note("end", label=label)
    if current_job().attempt <= fails:
        raise ConnectionError("try again")


@queuety.task(fair_key=lambda tenant: tenant)
def import_rows(tenant, number=0, seconds=0.0):
    started(f"{tenant}{number}")
    time.sleep(seconds)


@queuety.task(sequence=lambda account: account, backoff=0, max_attempts=5)
def apply_event(account, number, trouble=None):
    started(number, account=account)
    if trouble == "holds":
        await_flag()
    elif trouble and not (seen := Path(f"{account}-{number}.seen")).exists():
        seen.touch()
        match trouble:
            case "fails":
                raise queuety.RetryJob(0.2)
            case "defers":
                raise queuety.DeferJob(0.2)
            case "crashes":
                os.kill(os.getpid(), signal.SIGKILL)
            case "gives up":
                raise queuety.BuryJob("a bad event")
            case "hangs":
                await_flag("never")
    note("end", label=number, account=account)


@queuety.task(sequence=lambda account: account)
def close_account(account, number):
    started(number, account=account)
    time.sleep(0.002)
    note("end", label=number, account=account)


@queuety.task(debounce=50, debounce_key=lambda doc: doc, debounce_max_wait=600, backoff=300)
def reindex(doc, version, fails=False):
    started(version, doc=doc)
    if fails and current_job().attempt == 1:
        raise ConnectionError("the index is away")


@queuety.task(debounce=0, debounce_key=lambda doc: doc)
def reindex_now(doc, version, seconds=0.0):
    started(version, doc=doc)
    time.sleep(seconds)
    note("end", label=version, doc=doc)


@queuety.task(expires=60)
def send_code(label="code"):
    started(label)


@queuety.task(retry_on=(ConnectionError,), backoff=0, failed=note_failure)
def raise_it(name):
    started(name)
    raise {
        "network": ConnectionResetError("reset"),
        "bug": KeyError("amount"),
        "asked": queuety.RetryJob(),
        "all network": ExceptionGroup("both", [ConnectionError(), ConnectionResetError()]),
        "partly a bug": ExceptionGroup("both", [ConnectionError(), KeyError()]),
        "exit": SystemExit(1),
    }[name]


def _overrun(how):
    started(how)
    if how == "crashes":
        os._exit(3)
    if how == "must be killed":
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        hold_the_gil(90)
    time.sleep(90)


@queuety.task(retry_on=(), backoff=0, timeout=0.2, max_attempts=2)
def never_retried(how):
    _overrun(how)


@queuety.task(
    retry_on=lambda error: isinstance(error, queuety.TimeoutException),
    backoff=0,
    timeout=0.2,
    max_attempts=2,
)
def retried_if_late(how):
    _overrun(how)


@queuety.task
def call_api(label, retry_after=None, seconds=0.0):
    started(label)
    time.sleep(seconds)
    if retry_after and not (seen := Path(f"{label}.seen")).exists():
        seen.touch()
        note("throttled")
        raise queuety.Throttled(retry_after)


@dataclass
class Invoice(queuety.Job):
    tenant: str
    sequence = "its own business"
    expires = "2031-01-01"

    def config(self):
        return {"fair_key": self.tenant, "retry_on": ConnectionError, "max_attempts": 2}

    def handle(self):
        raise KeyError(self.tenant)


@queuety.task(sequence="waiters")
def wait_for_the_next():
    return run.with_options(sequence="waiters").enqueue("inner").wait(timeout=30)


@queuety.task
def wait_for(job_id):
    queuety.wait(job_id, timeout=30)
    started("waited")


@queuety.task(fair_key=lambda item: item[0])
def import_item(state, item):
    started(item)
