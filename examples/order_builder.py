"""An order with the workflow builder: reserve, charge, ask a person, ship.

If they refuse, it is refunded and released.

    python order_builder.py 42                # prints the run's id
    queuety work --app order_builder.py       # kill it whenever you like, and start it again
    queuety workflow signal 1 review --data '{"approved": true}'
    queuety workflow timeline 1

The table `ledger` in shop.db stands in for the warehouse, the card company and the mail.
"""

import sqlite3
import sys
from contextlib import closing
from datetime import timedelta
from typing import Any

import queuety

State = dict[str, Any]


def once(action: str, state: State) -> int:
    """A step that is cut short runs again. With a key, as payment APIs take, that does no harm."""
    key = f"{action} for run {queuety.current_job().workflow_id}"
    with closing(sqlite3.connect("shop.db", timeout=30)) as shop, shop:
        shop.execute("CREATE TABLE IF NOT EXISTS ledger (key UNIQUE, action, order_id)")
        shop.execute("INSERT OR IGNORE INTO ledger VALUES (?, ?, ?)", [key, action, state["order"]])
        return int(shop.execute("SELECT rowid FROM ledger WHERE key = ?", [key]).fetchone()[0])


@queuety.task
def reserve(state: State) -> State:
    return {"reservation": once("reserve", state)}


@queuety.task
def release(state: State) -> None:
    once(f"release {state['reservation']}", state)


@queuety.task(max_attempts=5, timeout=30, rate_limit=(20, 1))
def charge(state: State) -> State:
    return {"payment": once("charge", state)}


@queuety.task(max_attempts=10, timeout=30)
def refund(state: State) -> None:
    once(f"refund {state['payment']}", state)


@queuety.task
def ask_for_review(state: State) -> None:
    once("ask", state)


@queuety.task
def ship(state: State) -> State:
    if not state["review"]["approved"]:
        raise queuety.BuryJob("the order was refused")
    return {"parcel": once("ship", state)}


fulfil = (
    queuety.workflow("order")
    .then(reserve)
    .compensate_with(release)
    .then(charge)
    .compensate_with(refund)
    .then(ask_for_review)
    .wait_for_signal("review", result_key="review", timeout=timedelta(days=2))
    .then(ship)
    .compensate_on_failure()
)

if __name__ == "__main__":
    order = int(sys.argv[1])
    print(fulfil.idempotency_key(order).dispatch({"order": order}))
