"""Procrastinate, with an async task and several jobs at a time in each worker."""

import os
import sys
from collections.abc import Iterable

import procrastinate

from apps import probe

app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=os.environ["BENCH_URL"]))


@app.task(name="job")
async def job(number: int) -> None:
    probe.run(number)


def install() -> None:
    app.open().schema_manager.apply_schema()


def send_each(numbers: Iterable[int]) -> None:
    for number in numbers:
        job.defer(number=number)


def send_all(numbers: Iterable[int]) -> None:
    job.batch_defer(*({"number": number} for number in numbers))


def is_drained() -> bool:
    query = "SELECT count(*) FROM procrastinate_jobs WHERE status IN ('todo', 'doing')"
    return not app.connector.get_sync_connector().execute_query_one(query)["count"]


def workers(processes: int) -> list[list[str]]:
    return [[sys.executable, "-m", __name__]] * processes


if __name__ == "__main__":
    app.run_worker(concurrency=10)
