"""Jobs that put one text everywhere that users' data is kept."""

from contextvars import ContextVar
from dataclasses import dataclass

from pydantic import BaseModel, SecretStr
from support.events import await_flag, note

import queuety

tenant = ContextVar("tenant", default=None)


class Login(BaseModel):
    user: str
    password: SecretStr


@queuety.task
def echo(text: str) -> str:
    queuety.current_job().progress(text=text)
    note("echo", text=text, tenant=tenant.get(), metadata=queuety.current_job().metadata)
    return text


@queuety.task(max_attempts=1, failed=lambda job, error: note("hook", text=job.text))
def fail(text: str) -> None:
    queuety.current_job().progress(text=text)
    raise RuntimeError("as planned")


@queuety.task(max_attempts=1)
def sign_in(login: Login, token: SecretStr, fails: bool = False) -> SecretStr:
    if fails:
        raise ValueError(f"{login.password.get_secret_value()} is wrong")
    return SecretStr(login.password.get_secret_value() + token.get_secret_value())


@queuety.task
def end_late(text: str, restarts: bool) -> str:
    note("start")
    await_flag()
    queuety.current_job().emit(text)
    note("end")
    if restarts:
        raise queuety.Restart(text, False)
    return text


def copy(state):
    return {"copy": state["text"]}


@dataclass
class Typed:
    text: str
    extra: str = ""

    def __post_init__(self):
        self.extra = self.extra or self.text


def branch(state: Typed):
    return state


def item(state, item):
    return item


def undo(state):
    note("undo", text=state["text"], metadata=queuety.current_job().metadata)


def finished(batch):
    note("callback", tenant=tenant.get())


def plant(text):
    """What is on the queue `later` stays unfinished. Returns the ids of the runs."""
    token, metadata = tenant.set(text), {"text": text}
    queuety.enqueue(echo.job(text), metadata=metadata)
    queuety.enqueue(echo.job(text), metadata=metadata, queue="later", unique=True)
    queuety.enqueue(echo.job(text), queue="later", debounce=0.01)
    queuety.enqueue(echo.job(text), queue="later", debounce=0.01)
    queuety.bury(queuety.enqueue(fail.job(text)))
    queuety.enqueue(fail.job(text))
    queuety.create_batch([{"handler": echo.job(text), "queue": "later"}]).then(finished).dispatch()
    queuety.schedule(echo.job(text), every=86400, name="daily", metadata=metadata)
    state = {"text": text, "items": [text, text]}
    waiting = (
        queuety.workflow("waits")
        .then(copy, metadata=metadata)
        .compensate_with(undo, metadata=metadata)
        .for_each("items", item, result_key="results")
        .wait_for_signal("first")
        .wait_for_signal("second")
        .dispatch(state)
    )
    queuety.signal(waiting, "second", {"signalled": text})
    half_done = (
        queuety.workflow("half").parallel([branch, copy, "unknown"]).dispatch({"text": text})
    )
    tenant.reset(token)
    return waiting, half_done
