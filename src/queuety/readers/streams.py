"""Following a stream to its end."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial

from queuety.model import validators
from queuety.model.current_job import current_job
from queuety.model.errors import DispatchError
from queuety.model.output.owners import OutputOwner
from queuety.model.output.records import Chunk
from queuety.readers import stream_poller
from queuety.store.db.database import Database
from queuety.store.output.stream_pages import Page, Position, next_page
from queuety.store.reports import job_records
from queuety.submit.async_dispatch import offload
from queuety.submit.sinks import interceptor
from queuety.supervisor import result_waiting

_OWN_POLL_SECONDS = 0.02


def follow(
    open_database: Callable[[], Database], owner: OutputOwner, after: object
) -> Iterator[Chunk]:
    start = _start(owner, after)
    return _pages(_Reader(open_database()), start)


def follow_async(
    open_database: Callable[[], Database], owner: OutputOwner, after: object
) -> AsyncIterator[Chunk]:
    return _pages_async(open_database, _start(owner, after))


def _start(owner: OutputOwner, after: object) -> Position:
    return Position(owner, validators.optional("after", validators.chunk_number, after) or 0)


def _pages(reader: "_Reader", position: Position | None) -> Iterator[Chunk]:
    while position:
        if reader.must_poll_itself():
            if not (page := reader.poll(position)).is_news:
                time.sleep(_OWN_POLL_SECONDS)
        else:
            asked = stream_poller.ask(reader.database, position)
            try:
                page = asked.result()
            finally:
                asked.cancel()
        yield from page.chunks(reader.database.engine.keyring)
        position = page.next


async def _pages_async(
    open_database: Callable[[], Database], start: Position
) -> AsyncIterator[Chunk]:
    import asyncio

    reader = _Reader(await offload(open_database, writes=False))
    polls_itself = await offload(reader.must_poll_itself, writes=False)
    position: Position | None = start
    while position:
        if polls_itself:
            page = await offload(partial(reader.poll, position), writes=False)
            await asyncio.sleep(0 if page.is_news else _OWN_POLL_SECONDS)
        else:
            page = await asyncio.wrap_future(stream_poller.ask(reader.database, position))
        for chunk in page.chunks(reader.database.engine.keyring):
            yield chunk
        position = page.next


class _Reader:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._began = time.monotonic()

    def must_poll_itself(self) -> bool:
        """No other thread can see into its transaction, or ask for a runner on its behalf."""
        is_borrowing = self.database.borrowed_connection() is not None
        return bool(
            is_borrowing or self.database.engine.is_in_memory or current_job().id or interceptor()
        )

    def poll(self, position: Position) -> Page:
        page = self.database.read(next_page, position)
        if not page.is_news:
            self._ask_for(position.owner)
        return page

    def _ask_for(self, owner: OutputOwner) -> None:
        waited = time.monotonic() - self._began
        if interceptor() and not current_job().id:
            raise DispatchError(f"{owner} has not ended, and no worker runs the jobs of a test")
        if owner == ("job", current_job().id):
            raise DispatchError(f"{owner} would wait for ever for the end of its own stream")
        if owner.kind == "run":
            result_waiting.ask_for_run(self.database, owner.id, waited)
        else:
            status, _ = self.database.read(job_records.status_and_queue, owner.id)
            result_waiting.ask_for_job(self.database, owner.id, status, waited)
