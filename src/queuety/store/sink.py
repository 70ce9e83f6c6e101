"""The sink that stores jobs in a database, which it opens on first use."""

from typing import TYPE_CHECKING

import queuety.store as store
from queuety.model.submission import Submission
from queuety.settings import Settings

if TYPE_CHECKING:
    from queuety.store.database import Database


class DatabaseSink:
    leaves_process = True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._database: Database | None = None

    def open(self) -> "Database":
        # No lock, which a fork could inherit: threads that race here each open it harmlessly.
        if self._database is None:
            database = store.database.Database(self.settings)
            store.migrations.require_schema(database, auto_migrate=self.settings.auto_migrate)
            self._database = database
        return self._database

    def submit(self, submission: Submission) -> list[int]:
        database = self.open()
        if submission.connection is None:
            if len(submission.jobs) == 1 and submission.jobs[0].is_one_row:
                return database.write_at_once(store.rows.insert_rows, submission.jobs)
            return database.write(store.insertion.insert, submission)
        keys = {job.unique_key for job in submission.jobs if job.unique_key}
        if keys and database.engine.has_gap_locks:
            # Callers that race for a key then wait on a row that outlives the first one's rollback.
            database.try_write(store.uniqueness.prepare, keys)
        return database.write_on(submission.connection, store.insertion.insert, submission)

    def migrate(self) -> int:
        return store.migrations.migrate(self._database or store.database.Database(self.settings))

    def migration_script(self) -> str:
        return store.migrations.script(store.database.Database(self.settings).engine)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
