"""Jobs that emit, spend and save artifacts, for real workers and for workflows."""

import asyncio
import io
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sqlalchemy import text
from support.events import await_flag, note

import queuety
from queuety import aio, current_job


def first_time(name):
    path = Path(f"{name}.once")
    is_first = not path.exists()
    path.touch()
    return is_first


def say(*values):
    for value in values:
        current_job().emit(value)


@queuety.task
def count_to(last, flag=None):
    say(*range(last))
    if flag:
        await_flag(flag)
        say("after")


@queuety.task
async def count_async(last):
    for number in range(last):
        say(number)
        await asyncio.sleep(0)
    current_job().spend(last)
    await current_job().asave_artifact("count.txt", b"%d" % last)
    await aio.sleep(0.01)
    say("woke")


@queuety.step
def turn(name, dies=False):
    note("turn", label=name)
    say(f"{name}1", f"{name}2")
    current_job().spend(10)
    if dies and first_time(name):
        note("holding")
        await_flag("die")
        os.kill(os.getpid(), signal.SIGKILL)
    say(f"{name}3")


@queuety.task(backoff=0)
def dies_in_its_second_turn():
    say("begin")
    turn("a")
    say("between")
    turn("b", dies=True)
    say("end")


@queuety.step
def speaks_twice():
    say("first")
    note("holding")
    await_flag()
    say("second")
    note("returning")


@queuety.task(backoff=0)
def speaks():
    speaks_twice()


@queuety.task(backoff=0)
def spends_between_steps(dies_at):
    for place in ("before the wait", "after the wait"):
        current_job().spend(1000 if place == "before the wait" else 0)
        if place == dies_at and first_time(place):
            os.kill(os.getpid(), signal.SIGKILL)
        queuety.sleep(0.01)


@queuety.task(max_attempts=1)
def spends_and_dies():
    current_job().spend(7)
    say("last words")
    os.kill(os.getpid(), signal.SIGKILL)


@queuety.task
def spends_until_stopped():
    note("holding")
    try:
        await_flag("never")
    finally:
        current_job().spend(3)


@queuety.task
def floods(count, size):
    say(*["x" * size] * count)


@queuety.step(transaction=True)
def book(connection, amount):
    connection.execute(text("INSERT INTO ledger (amount) VALUES (:amount)"), {"amount": amount})
    say(*["x" * 300_000] * 5)
    current_job().spend(amount)
    current_job().save_artifact("receipt", bytes(1_200_000))
    if first_time("book"):
        raise RuntimeError("rolled back")


@queuety.task(backoff=0)
def books():
    say("before")
    book(5)
    say("after")


@queuety.step(transaction=True)
def book_slowly(connection):
    connection.execute(text("SELECT count(*) FROM queuety_schema"))
    say("booking")
    current_job().spend(50)
    current_job().save_artifact("receipt", b"paid")
    note("holding")
    await_flag()
    if Path("die.set").exists():
        os.kill(os.getpid(), signal.SIGKILL)


@queuety.task(max_attempts=1)
def books_slowly():
    book_slowly()


class _SlowFile(io.RawIOBase):
    def __init__(self):
        self.reads = 0

    def read(self, size):
        self.reads += 1
        if self.reads == 4:
            note("holding")
            await_flag()
            if first_time("upload"):
                os.kill(os.getpid(), signal.SIGKILL)
        return b"n" * size if self.reads < 6 else b""


@queuety.task(backoff=0)
def dies_while_saving():
    current_job().save_artifact("report", b"old")
    current_job().save_artifact("report", _SlowFile())


@queuety.task
def uses_threads():
    errors = []

    def on_a_bare_thread():
        try:
            say("bare")
        except queuety.DispatchError as error:
            errors.append(str(error))

    with ThreadPoolExecutor() as pool:
        pool.submit(turn, "a").result()
        pool.submit(say, "pooled").result()
    (thread := threading.Thread(target=on_a_bare_thread)).start()
    thread.join()
    return errors


@queuety.task
def relays():
    say(*(it.value for it in queuety.spawn(count_to.job(3)).stream()))


@queuety.task
def spends(units, fails=False):
    current_job().spend(units)
    if fails:
        raise queuety.BuryJob("no good")
    return units


@queuety.task
def gathers(amounts):
    current_job().spend(1)
    return sum(queuety.gather([spends.job(it) for it in amounts]))


# Steps of workflows


def introduce(state):
    say("intro")
    current_job().save_artifact("notes.txt", b"first")
    current_job().spend(state.get("intro_cost", 0))


def conclude(state):
    note("conclude")
    say("outro")
    current_job().save_artifact("notes.txt", b"second")
    current_job().spend(state.get("outro_cost", 0))


def item(state, item):
    note("item", label=item)
    say(f"{item}1")
    current_job().spend(state.get("item_cost", 0))
    if item in state.get("failing", ()) and first_time(item):
        raise RuntimeError("again")
    say(f"{item}2")


def takes_turns(state):
    for name in "abcd":
        turn(name)


def too_much(state):
    say("draft")
    return {"text": "x" * 2000 * first_time("too much")}
