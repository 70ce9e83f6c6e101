from importlib import import_module

from django.conf import settings
from support.events import note

import queuety
from django_site.orders.models import Order

api = import_module(settings.TASKS_API)
signals = import_module(f"{settings.TASKS_API}.signals")


class Declined(Exception):
    pass


@api.task
def add(a, b=0):
    note("add", label=a)
    return (a + b,)


@api.task
async def count_orders():
    return await Order.objects.acount()


@api.task(takes_context=True)
def pay(context):
    if context.attempt == 1:
        raise Declined("no funds")
    return context.task_result.id, len(context.task_result.errors)


@api.task(queue_name="mail", priority=-7)
def rest():
    queuety.sleep(60)


@api.task(backend="dummy")
def elsewhere():
    return "here"


def heard(signal, task_result, **details):
    name = next(name for name, it in vars(signals).items() if it is signal)
    note("signal", label=f"{name} {task_result.id} {task_result.status}")


for each in (signals.task_enqueued, signals.task_started, signals.task_finished):
    each.connect(heard)
