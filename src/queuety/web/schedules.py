"""The page of schedules, and acting on one."""

import queuety.operating as operating
from queuety.client import Queuety
from queuety.model import values
from queuety.store import records, schedule_rows, schedules
from queuety.store.transaction import Transaction
from queuety.web.asked import Asked, Facts


def listing(tx: Transaction, asked: Asked) -> Facts:
    rows = schedule_rows.read_all(tx)
    latest = records.summaries(tx, [row.standing.jobs[-1] for row in rows if row.standing.jobs])
    return {"rows": rows, "jobs": {job.id: job for job in latest}}


def pause(client: Queuety, asked: Asked) -> str:
    client._open().write(schedules.set_paused, name := _name(asked), True)
    return f"paused the schedule {name}"


def resume(client: Queuety, asked: Asked) -> str:
    client._open().write(schedules.set_paused, name := _name(asked), False)
    return f"resumed the schedule {name}"


def run(client: Queuety, asked: Asked) -> str:
    return operating.run_schedule(client, _name(asked))


def _name(asked: Asked) -> str:
    return values.checked("schedule", values.name, asked.text("schedule"))
