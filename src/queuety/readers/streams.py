"""Following a stream to its end."""

import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from queuety.model import framework, validators
from queuety.model.current_job import current_job
from queuety.model.errors import DispatchError, NotFound, WaitTimeout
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


class StreamReader:
    """Most readers wait for the process's shared poll. One that cannot polls by itself."""

    def __init__(self, owner: OutputOwner, after: object, timeout: object) -> None:
        start = validators.optional("after", validators.chunk_number, after) or 0
        limit = validators.optional("timeout", validators.seconds, timeout)
        self._owner, self._position = owner, Position(owner, start)
        self._timeout = math.inf if limit is None else limit
        self._has_ended = self._is_in_a_transaction = False
        self._quiet_since = time.monotonic()

    def follow(self, database: Database) -> Iterator[Chunk]:
        self._quiet_since = time.monotonic()
        while not self._has_ended:
            if page := self._own_poll(database) if self._must_poll_itself(database) else None:
                time.sleep(0 if page.moves_on else _OWN_POLL_SECONDS)
            else:
                asked = stream_poller.ask(database, self._position, self._deadline)
                try:
                    with self._refusing_an_uncommitted_job():
                        page = asked.result()
                finally:
                    asked.cancel()
            yield from self._chunks(database, page)

    async def follow_async(self, open_database: Callable[[], Database]) -> AsyncIterator[Chunk]:
        import asyncio

        database = await offload(open_database, writes=False)
        polls_itself = await offload(partial(self._must_poll_itself, database), writes=False)
        own_poll, self._quiet_since = partial(self._own_poll, database), time.monotonic()
        while not self._has_ended:
            if page := await offload(own_poll, writes=False) if polls_itself else None:
                await asyncio.sleep(0 if page.moves_on else _OWN_POLL_SECONDS)
            else:
                asked = stream_poller.ask(database, self._position, self._deadline)
                with self._refusing_an_uncommitted_job():
                    page = await asyncio.wrap_future(asked)
            for chunk in self._chunks(database, page):
                yield chunk

    @property
    def _deadline(self) -> float:
        return self._quiet_since + self._timeout

    def _chunks(self, database: Database, page: Page) -> Iterator[Chunk]:
        for chunk in page.chunks(database.engine.keyring):
            yield chunk
            self._quiet_since = time.monotonic()
        self._has_ended, self._position = page.next is None, page.next or self._position
        if not page.moves_on and time.monotonic() >= self._deadline:
            raise WaitTimeout(f"{self._owner} has emitted nothing for {self._timeout:g} s")

    def _must_poll_itself(self, database: Database) -> bool:
        """No other thread can see into its transaction, or ask for a runner on its behalf."""
        self._is_in_a_transaction = database.borrowed_connection() is not None
        is_in_a_test = database.engine.is_in_memory or interceptor()
        return bool(self._is_in_a_transaction or is_in_a_test or current_job().id)

    def _own_poll(self, database: Database) -> Page | None:
        """None if what is to come must be awaited outside the caller's transaction."""
        if (page := database.read(next_page, self._position)).moves_on:
            return page
        if current_job().id:
            self._ask_for_a_runner(database)
        elif interceptor():
            raise DispatchError(f"{self._owner} has not ended, and no worker runs a test's jobs")
        elif self._is_in_a_transaction:
            if database.engine.file or any(each.is_testing() for each in framework.installed):
                raise self._refusal()
            return None
        return page

    def _ask_for_a_runner(self, database: Database) -> None:
        owner, waited = self._owner, time.monotonic() - self._quiet_since
        if owner == ("job", current_job().id):
            raise DispatchError(f"{owner} would wait for ever for the end of its own stream")
        if owner.kind == "run":
            result_waiting.ask_for_run(database, owner.id, waited)
        else:
            status, _ = database.read(job_records.status_and_queue, owner.id)
            result_waiting.ask_for_job(database, owner.id, status, waited)

    @contextmanager
    def _refusing_an_uncommitted_job(self) -> Iterator[None]:
        try:
            yield
        except NotFound:
            if self._is_in_a_transaction:  # in which it was found
                raise self._refusal() from None
            raise

    def _refusal(self) -> DispatchError:
        return DispatchError(
            f"no worker can go on with {self._owner} while this transaction is open; read its "
            "stream after the commit, as a streaming response does"
        )
