import asyncio
import time
from concurrent.futures import Future
from contextlib import closing, suppress

from asgiref.sync import sync_to_async
from django.db import IntegrityError, connection, transaction

import queuety
from django_site.orders.models import Order


@queuety.task
def place(label):
    return Order.objects.create(label=label).label


@queuety.task
async def place_async(label):
    await asyncio.sleep(0.01)
    return (await Order.objects.acreate(label=label)).label


@queuety.task(max_attempts=2, backoff=0)
def fail(how):
    order = Order.objects.create(label=how)
    place.dispatch(f"after {how}")
    transaction.on_commit(lambda: None)
    if how == "orm":
        Order.objects.create(pk=order.pk)
    elif how == "sql":
        connection.cursor().execute("INSERT INTO orders_order VALUES (%s, '')", [order.pk])
    raise LookupError


@queuety.task
def place_once(pk):
    with suppress(IntegrityError):
        Order.objects.create(pk=pk)


@queuety.task
def place_durably(label):
    with transaction.atomic(durable=True):
        Order.objects.create(label=label)


@queuety.task
async def place_from_sync_code(label):
    return await sync_to_async(queuety.dispatch_sync)(place_async.job(label))


@queuety.task(timeout=0.1, max_attempts=1)
async def overrun():
    await sync_to_async(time.sleep)(600)


class PassOn:
    async def handle(self, job, next):
        return await next(job)


@queuety.task(middleware=[PassOn()])
def run_a_loop():
    return asyncio.run(sync_to_async(len)("four"))


left_running = []


@queuety.task
async def count_later():
    async def count(may_start):
        await asyncio.wrap_future(may_start)
        return await sync_to_async(len)("four")

    may_start = Future()
    counted = asyncio.run_coroutine_threadsafe(count(may_start), asyncio.get_running_loop())
    left_running.append((may_start, counted))


@queuety.task
def lose_the_connection():
    own, end = {
        "postgresql": ("SELECT pg_backend_pid()", "SELECT pg_terminate_backend(%s)"),
        "mysql": ("SELECT CONNECTION_ID()", "KILL %s"),
    }[connection.vendor]
    with connection.cursor() as cursor, closing(connection.copy()) as other:
        cursor.execute(own)
        other.cursor().execute(end, cursor.fetchone())


@queuety.handler("invoice", queue="billing")
def invoice(payload):
    pass
