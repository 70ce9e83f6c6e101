import asyncio
from contextlib import closing

from django.db import connection

import queuety
from django_site.orders.models import Order


@queuety.task
def place(label):
    return Order.objects.create(label=label).label


@queuety.task
async def place_async(label):
    await asyncio.sleep(0.01)
    return (await Order.objects.acreate(label=label)).label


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
