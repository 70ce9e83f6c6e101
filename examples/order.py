"""An order: charge, ask a person, print labels, ship. If nobody approves it, it is refunded.

    python order.py 42                # prints the job's id
    queuety work --app order.py       # kill it whenever you like, and start it again
    queuety signal 1 review --data '{"approved": true}'
    queuety inspect 1

The table `ledger` in shop.db stands in for the card company and the carrier.
"""

import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import queuety


@dataclass
class Receipt:
    number: int
    amount: Decimal


def call_api(action: str) -> int:
    """A step that is cut short runs again. With a key, as payment APIs take, that does no harm."""
    key = queuety.current_job().step_id
    with closing(sqlite3.connect("shop.db", timeout=30)) as shop, shop:
        shop.execute("CREATE TABLE IF NOT EXISTS ledger (key UNIQUE, action)")
        shop.execute("INSERT OR IGNORE INTO ledger VALUES (?, ?)", [key, action])
        return int(shop.execute("SELECT rowid FROM ledger WHERE key = ?", [key]).fetchone()[0])


@queuety.step(max_attempts=5)
def charge(order_id: int) -> Receipt:
    return Receipt(call_api(f"charge order {order_id}"), Decimal("19.90"))


@queuety.step(max_attempts=10)
def refund(receipt: Receipt) -> None:
    call_api(f"refund {receipt.amount} of payment {receipt.number}")


@queuety.step
def ship(labels: list[str]) -> int:
    return call_api(f"ship {' and '.join(labels)}")


@queuety.task(rate_limit=(20, 1))
def print_label(order_id: int, parcel: int) -> str:
    return f"{order_id}-{parcel}"


@queuety.task
def fulfil(order_id: int) -> int:
    receipt = charge(order_id)
    try:
        review = queuety.wait_for_signal("review", timeout=timedelta(days=2))
    except queuety.WaitTimeout:
        review = None
    if not (review and review.data == {"approved": True}):
        refund(receipt)
        raise queuety.BuryJob("nobody approved it")
    return ship(queuety.gather([print_label.job(order_id, parcel) for parcel in (1, 2)]))


if __name__ == "__main__":
    print(fulfil.with_options(unique=True).enqueue(int(sys.argv[1])).id)
