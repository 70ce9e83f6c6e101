"""A subscription that is billed every 30 days, until it is cancelled.

    python subscription.py ada        # prints the job's id
    queuety work --app subscription.py
    queuety signal 1 change_plan --data '"pro"'
    queuety signal 1 cancel

Each period ends with a restart, so the job's history never grows. Its invoices are in the queue's
own database, so each is written exactly once.
"""

import sys
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, text

import queuety

PERIOD = timedelta(days=30)
PRICES = {"basic": 900, "pro": 2900}
INVOICES = (
    "CREATE TABLE IF NOT EXISTS invoices (customer VARCHAR(99), period INTEGER, cents INTEGER)"
)


@queuety.step(transaction=True)
def create_table(connection: Connection) -> None:
    connection.execute(text(INVOICES))


@queuety.step(transaction=True, max_attempts=4, backoff=timedelta(days=1))
def invoice(connection: Connection, customer: str, period: int, plan: str) -> None:
    row = {"customer": customer, "period": period, "cents": PRICES[plan]}
    connection.execute(text("INSERT INTO invoices VALUES (:customer, :period, :cents)"), row)


@queuety.task
def subscription(customer: str, plan: str, renews_at: datetime, period: int = 1) -> str:
    invoice(customer, period, plan)
    queuety.sleep(renews_at)
    while True:  # what the customer asked for during the period takes effect now
        try:
            request = queuety.wait_for_signal("change_plan", "cancel", timeout=0)
        except queuety.WaitTimeout:
            raise queuety.Restart(customer, plan, renews_at + PERIOD, period + 1) from None
        if request.name == "cancel":
            return f"cancelled after {period} periods"
        if isinstance(request.data, str) and request.data in PRICES:
            plan = request.data


if __name__ == "__main__":
    create_table()
    print(subscription.enqueue(sys.argv[1], "basic", datetime.now(UTC) + PERIOD).id)
