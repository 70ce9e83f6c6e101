"""What the buttons do to one job, queue, batch, schedule or run."""

from typing import Any

import queuety.operating as operating
from queuety.client import Queuety
from queuety.model import values
from queuety.store import schedules
from queuety.web.asked import Asked


def retry_job(client: Queuety, asked: Asked) -> str:
    return operating.retry_job(client, asked.number("job"))


def cancel_job(client: Queuety, asked: Asked) -> str:
    return operating.end_job(client, asked.number("job"), "cancelled")


def delete_job(client: Queuety, asked: Asked) -> str:
    return operating.end_job(client, asked.number("job"), "deleted")


def pause_queue(client: Queuety, asked: Asked) -> str:
    client.pause(queue := asked.text("queue"))
    return f"paused the queue {queue}"


def resume_queue(client: Queuety, asked: Asked) -> str:
    client.resume(queue := asked.text("queue"))
    return f"resumed the queue {queue}"


def cancel_batch(client: Queuety, asked: Asked) -> str:
    return operating.cancel_batch(client, asked.number("batch"))


def pause_schedule(client: Queuety, asked: Asked) -> str:
    client._open().write(schedules.set_paused, name := _name(asked), True)
    return f"paused the schedule {name}"


def resume_schedule(client: Queuety, asked: Asked) -> str:
    client._open().write(schedules.set_paused, name := _name(asked), False)
    return f"resumed the schedule {name}"


def run_schedule(client: Queuety, asked: Asked) -> str:
    return operating.run_schedule(client, _name(asked))


def _name(asked: Asked) -> str:
    return values.checked("schedule", values.name, asked.text("schedule"))


def signal_run(client: Queuety, asked: Asked) -> str:
    data = operating.parsed(asked.text("data").strip() or "null", "the data", Any)
    name, key = asked.text("name"), asked.text("key") or None
    # Another name than the one shown is for a later wait.
    wait_id = asked.text("wait_id") if name == asked.text("shown_name") else None
    return operating.signal_run(client, asked.number("run"), name, data, key, wait_id or None)


def pause_run(client: Queuety, asked: Asked) -> str:
    return operating.steer_run(client, asked.number("run"), "paused")


def resume_run(client: Queuety, asked: Asked) -> str:
    return operating.steer_run(client, asked.number("run"), "resumed")


def cancel_run(client: Queuety, asked: Asked) -> str:
    return operating.steer_run(client, asked.number("run"), "cancelled")


def retry_run(client: Queuety, asked: Asked) -> str:
    return operating.retry_run(client, asked.number("run"))
