"""An app whose jobs wait for jobs that they have dispatched."""

import os
import time
from pathlib import Path

from support.events import events, note, until

import queuety
from queuety import aio


@queuety.task
def double(number):
    note("child", number=number)
    return 2 * number


def last_step(state):
    return {"number": state["number"] + 1}


def first_step(state):
    return {"number": 2 * state["number"]}


@queuety.task(max_attempts=1, timeout=30)
def parent(number, way="plain"):
    child = double.job(number)
    match way:
        case "plain":
            return queuety.wait(queuety.enqueue(child))
        case "delayed":
            return queuety.wait(queuety.enqueue(child, delay=0.2))
        case "dependent":
            return queuety.wait(queuety.enqueue(child, after=[queuety.enqueue(double.job(0))]))
        case "limited":
            limit = {"concurrency_group": "children", "concurrency_limit": 1}
            return queuety.wait([queuety.enqueue(child, **limit) for _ in range(3)][-1])
        case "nested":
            return queuety.wait(queuety.enqueue(parent.job(number, "slow to begin")))
        case "slow to begin":
            time.sleep(1.2)
            return queuety.wait(queuety.enqueue(child))
        case "workflow":
            flow = queuety.workflow("outer").run_workflow(
                queuety.workflow("inner").then(first_step)
            )
            run_id = flow.then(last_step).dispatch({"number": number})
            return queuety.find_workflow(run_id).wait()["number"] - 1


@queuety.task(max_attempts=1, timeout=30)
async def async_parent(number):
    return await aio.wait(await aio.enqueue(double.job(number)))


@queuety.task(max_attempts=1, timeout=30)
def parent_in_its_childs_group(limit):
    note("parent")
    until(lambda: len(events("parent")) >= limit)
    child = queuety.enqueue(double.job(1), concurrency_group="acme", concurrency_limit=limit)
    return queuety.wait(child)


@queuety.task
def change_and_look(tenant, child=None):
    found = os.environ.get("TENANT"), Path.cwd().name
    os.environ["TENANT"] = tenant
    os.chdir(tenant)
    seen = queuety.wait(queuety.enqueue(change_and_look.job(child))) if child else None
    return found, seen, (os.environ["TENANT"], Path.cwd().name)
