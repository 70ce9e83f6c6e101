"""PgQueuer, with asyncpg, uvloop and batches of 100."""

import os
import sys
from collections.abc import Iterable

import asyncpg
import uvloop
from pgqueuer import Job, Queries, QueueManager

from apps import probe

complete = uvloop.new_event_loop().run_until_complete


async def connect() -> asyncpg.Connection:
    return await asyncpg.connect(os.environ["BENCH_URL"])


connection = complete(connect())
queries = Queries.from_asyncpg_connection(connection)


def install() -> None:
    complete(queries.install())
    complete(queries.optimize_autovacuum())


def send_each(numbers: Iterable[int]) -> None:
    async def send() -> None:
        for number in numbers:
            await queries.enqueue("job", b"%d" % number)

    complete(send())


def send_all(numbers: Iterable[int]) -> None:
    payloads = [b"%d" % number for number in numbers]
    complete(queries.enqueue(["job"] * len(payloads), payloads, [0] * len(payloads)))


def is_drained() -> bool:
    return complete(connection.fetchval("SELECT min(id) FROM pgqueuer")) is None


def workers(processes: int) -> list[list[str]]:
    return [[sys.executable, "-m", __name__]] * processes


async def work() -> None:
    manager = QueueManager(queries)

    @manager.entrypoint("job")
    async def job(job: Job) -> None:
        probe.run(int(job.payload))

    await manager.run(batch_size=100)


if __name__ == "__main__":
    complete(work())
