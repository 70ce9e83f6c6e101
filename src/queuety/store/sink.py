"""The sink that stores jobs in a database, which it opens on first use."""

from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

import queuety.store as store
from queuety.model import framework
from queuety.model.batches import BatchRecord
from queuety.model.submission import Submission
from queuety.settings import Settings

if TYPE_CHECKING:
    from queuety.store.database import Database


class DatabaseSink:
    leaves_process = True

    def __init__(self, settings: Settings, successor_of: "DatabaseSink | None" = None) -> None:
        self.settings = settings
        self._database: Database | None = None
        self.clock_offset = 0  # which a test's `travel()` keeps across a `configure()`
        if successor_of and successor_of.settings.database_url == settings.database_url:
            self.clock_offset = (successor_of._database or successor_of).clock_offset

    def open(self) -> "Database":
        # No lock, which a fork could inherit: threads that race here each open it harmlessly.
        if self._database is None:
            database = store.database.Database(self.settings)
            store.migrations.require_schema(database, auto_migrate=self.settings.auto_migrate)
            database.clock_offset, database.borrows = self.clock_offset, True
            self._database = database
        return self._database

    def submit(self, submission: Submission) -> list[int]:
        database = self.open()
        if submission.connection is not None:
            return self.prepare(submission)(submission.connection)
        if (connection := database.lent()) is not None:
            return self.prepare(submission)(connection)
        if submission.is_one_row:
            return database.write_at_once(store.rows.insert_rows, submission.jobs)
        return database.write(store.compositions.store, submission)

    def prepare(self, submission: Submission) -> Callable[[object], list[int]]:
        database = self.open()
        if database.engine.has_gap_locks and (keys := submission.unique_keys):
            # Callers that race for a key then wait on a row that outlives the first one's rollback.
            database.try_write(store.uniqueness.prepare, keys)
        return lambda lent: database.write_on(lent, store.compositions.store, submission)

    def cancel_batch(self, batch_id: int) -> BatchRecord:
        return self.open().write(store.compositions.cancel_batch, batch_id)

    def block(self, before_commit: Callable[[], object]) -> framework.Block | None:
        for each in framework.installed:
            return each.block(self.settings.database_url, before_commit)
        return None

    def migrate(self) -> int:
        with closing(store.database.Database(self.settings)) as database:
            return store.migrations.migrate(database)

    def migration_script(self) -> str:
        return store.migrations.script(store.database.Database(self.settings).engine)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
