"""Jobs with steps, for the tests that use real workers and those that drain."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import text
from support.events import await_flag, note

import queuety
from queuety import aio

code = None


@queuety.task
def run_code():
    return code()


@queuety.step
def work(label):
    note("work", label=label, step_id=queuety.current_job().step_id)
    return label


@queuety.step(key=lambda label: label)
def keyed(label, pause=0):
    time.sleep(pause)
    note("work", label=label)
    return label


@queuety.step(key=lambda label: label)
async def async_work(label, pause=0):
    await asyncio.sleep(pause)
    note("work", label=label)
    return label


@queuety.step
def hold(flag):
    note("holding", flag=flag)
    await_flag(flag)
    note("work", label=flag)


@queuety.step(transaction=True)
def credit(connection, amount: int, flag=None) -> int:
    connection.execute(text("INSERT INTO ledger (amount) VALUES (:amount)"), {"amount": amount})
    if flag:
        note("holding", flag=flag)
        await_flag(flag)
    return amount


@dataclass
class Label:
    parcel: int
    code: str = ""


@queuety.task
def plain(label):
    note("plain", label=label)
    return label


@queuety.task(max_attempts=1)
def print_label(parcel: int) -> Label:
    note("child", label=parcel)
    if Path(f"jam-{parcel}").exists():
        raise OSError(f"parcel {parcel} is jammed")
    return Label(parcel, f"L{parcel}")


@queuety.task
def napper(seconds=3600):
    queuety.sleep(seconds)
    return "woke"


@queuety.task
def listener():
    return queuety.wait_for_signal("go").data


@queuety.task
def grandparent():
    return queuety.gather([parent_of_sleepers.job(2)])


@queuety.task
def parent_of_sleepers(count):
    return queuety.gather([napper.job() for _ in range(count)])


@queuety.task
def square(number):
    return number * number


@queuety.task
def sum_of_squares(count):
    note("parent")
    return sum(queuety.gather([square.job(number) for number in range(count)]))


@queuety.task
def blocks_on_a_parent():
    return sum_of_squares.enqueue(3).wait()


@queuety.task(backoff=0)
def order(label):
    work(f"{label} charged")
    approval = queuety.wait_for_signal("approved")
    queuety.sleep(0.05)
    labels = queuety.gather([print_label.job(1), print_label.job(2)])
    return [work(f"{label} shipped"), approval.data, [it.code for it in labels]]


@queuety.task(backoff=0)
async def async_order(label):
    await async_work(f"{label} charged")
    approval = await aio.wait_for_signal("approved")
    await aio.sleep(0.05)
    first = await aio.spawn(print_label.job(1))
    labels = await aio.gather([first, print_label.job(2)])
    return [await async_work(f"{label} shipped"), approval.data, [it.code for it in labels]]


@queuety.task(backoff=0)
def held(flag):
    work("first")
    hold(flag)
    plain.dispatch("between")
    work("last")
    return "done"


@queuety.task(backoff=0)
def pauses_between_steps(flag):
    work("first")
    note("between")
    await_flag(flag)
    work("last")


@queuety.task(backoff=0)
def pays(flag):
    return credit(5, flag) + credit(7)


@queuety.task(backoff=0, max_attempts=2)
def dies_at(moment):
    """Its process is killed at that moment of its first run, counting from 0."""
    moments = iter(range(100))

    def maybe_die():
        if next(moments) == moment and not (mark := Path(f"died-{moment}")).exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    results = []
    for action in (
        lambda: work(f"{moment} a"),
        lambda: credit(moment),
        lambda: queuety.spawn(plain.job(f"{moment} child")) and None,
        lambda: queuety.sleep(0.01),
        lambda: queuety.gather([square.job(3)]),
        lambda: work(f"{moment} b"),
    ):
        maybe_die()
        results.append(action())
    maybe_die()
    return results


@queuety.step
def slow(seconds):
    time.sleep(seconds)


@queuety.task(timeout=1.5, max_attempts=1)
def longer_than_its_timeout():
    for _ in range(8):
        slow(0.3)
    return "done"


@queuety.step
def slow_the_first_time():
    note("work", label="charge")
    if not (mark := Path("tried")).exists():
        mark.touch()
        for _ in range(600):
            time.sleep(0.05)


@queuety.task(timeout=1, backoff=0)
def refunds_on_any_error():
    try:
        slow_the_first_time()
    except Exception:
        work("refund")
    return "done"


@queuety.task
def in_a_pool():
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(keyed, range(8)))
    queuety.sleep(0.01)
    return found


@queuety.task
def on_a_bare_thread():
    errors = []

    def call():
        try:
            work("bare")
        except queuety.DispatchError as error:
            errors.append(str(error))

    (thread := threading.Thread(target=call)).start()
    thread.join()
    queuety.sleep(0.01)
    return errors


@queuety.task(max_attempts=1)
def leaves_a_transaction_open(path):
    import sqlite3

    connection = sqlite3.connect(path)
    connection.execute("INSERT INTO ledger VALUES (1)")
    try:
        work("inside")
    finally:
        connection.close()


@queuety.task
def many_steps(count):
    for number in range(count):
        add_one(number)
    return count


@queuety.step
def add_one(number: int) -> int:
    return number + 1


@queuety.task
def races_its_timeout(seconds):
    try:
        won = queuety.wait_for_signal("go", timeout=seconds).name
    except queuety.WaitTimeout:
        won = "timeout"
    note("won", job=queuety.current_job().id, by=won)
    queuety.sleep(0.01)
    return won


@queuety.task
def parent_of_held():
    queuety.gather([held.job("never")])


@queuety.task(queue="early")
def spender():
    queuety.current_job().spend(2)


@queuety.task(queue="early")
def with_every_row():
    """It stops with a checkpoint, output, a wait, a child that has ended and one that has not."""
    job = queuety.current_job()
    job.emit("text")
    job.spend(1)
    job.save_artifact("file", b"bytes")
    add_one(1)
    children = [spender.job(), napper.with_options(queue="early").job()]
    results = queuety.gather(children)
    job.emit("more")
    job.spend(1)
    job.save_artifact("file", b"other bytes")
    return [results, queuety.wait_for_signal("go").data]
