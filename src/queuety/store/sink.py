"""The sink that stores jobs in a database, which it opens on first use."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing
from typing import TYPE_CHECKING

import queuety.store as store
from queuety.model import framework
from queuety.model.errors import SettingsError
from queuety.model.jobs.submission import Submission
from queuety.model.times import micros
from queuety.settings import LocationChecks, Settings

if TYPE_CHECKING:
    from queuety.model.batches import BatchRecord
    from queuety.model.output.new_artifacts import NewArtifact
    from queuety.model.steps.store_calls import StoreCall
    from queuety.store.db.database import Database


class DatabaseSink:
    leaves_process = True

    def __init__(self, settings: Settings, successor_of: "DatabaseSink | None" = None) -> None:
        self.settings = settings
        self.checks = LocationChecks()
        self._database: Database | None = None
        self._checked: set[LocationChecks] = set()
        self._tables_may_vanish = False
        self._refuses_newer_rows: dict[type, bool] = {}  # each kind keeps its isolation level
        self.clock_offset = 0  # which a test's `travel()` keeps across a `configure()`
        if successor_of and successor_of.settings.database_url == settings.database_url:
            self.clock_offset = (successor_of._database or successor_of).clock_offset

    @property
    def timeout(self) -> float:
        return (self._database or store.db.database.Database(self.settings)).engine.timeout

    def check_location(self) -> None:
        """Raise if this may be another database than was meant. Mostly that opens nothing."""
        if (checks := self.checks) in self._checked:
            return
        if checks.problem:
            raise SettingsError(checks.problem)
        if checks.former:
            store.db.location_checks.require_no_move(self.settings, checks.former)
        for each in framework.installed:
            with each.connection_to_compare(self.settings.database_url) as theirs:
                if theirs is not None:
                    store.db.location_checks.require_same_database(self.settings, theirs)
        self._checked.add(checks)

    def open(self) -> "Database":
        self.check_location()
        # No lock, which a fork could inherit: threads that race here each open it harmlessly.
        return self._database or self._open_anew()

    def submit(self, submission: Submission) -> list[int]:
        database = self.open()
        if submission.connection is not None:
            return self.prepare(submission)(submission.connection)
        for each in () if submission.spawning else framework.installed:
            if follow := each.transaction_elsewhere(self.settings.database_url):
                confirmation = store.uncommitted_confirmation.Confirmation(
                    self, database, submission
                )
                follow(confirmation.report)
                return confirmation.ids
        if (connection := database.borrowed_connection()) is not None:
            return self.prepare(submission)(connection)
        if receipt := submission.receipt:
            return database.write_repeatable(
                lambda tx: store.jobs.submissions.store_once(tx, submission, receipt),
                submission.max_wait,
            )
        if submission.is_one_row:
            return database.write_at_once(store.jobs.insert_and_delete.insert_rows, submission.jobs)
        return database.write(store.jobs.submissions.store, submission)

    def prepare(self, submission: Submission) -> Callable[[object], list[int]]:
        database = self.open()
        if database.engine.has_gap_locks and submission.unique_keys:
            # Callers that race for a key then wait on a row that outlives the first one's rollback.
            database.try_write(store.jobs.submissions.prepare_keys, submission)
        return lambda borrowed: database.write_on(
            borrowed, store.jobs.submissions.store, submission
        )

    def transaction(self) -> AbstractContextManager[object]:
        return self.open().app_transactions.begin()

    def save_on(self, connection: object, call: "StoreCall") -> None:
        self.open().write_on(connection, store.steps.calls.serve_or_undo, call)

    def save_artifact(
        self, new: "NewArtifact", parts: Iterator[bytes], connection: object, must_join: bool
    ) -> None:
        store.output.artifact_uploads.save(self.open(), new, parts, connection, must_join)

    def refuses_newer_rows(self, connection: object) -> bool:
        kind = type(connection)
        if kind not in self._refuses_newer_rows:
            ask = (database := self.open()).engine.refuses_newer_rows
            self._refuses_newer_rows[kind] = database.read_on(connection, ask)
        return self._refuses_newer_rows[kind]

    def retry_all(self, ids: list[int]) -> None:
        self.open().write(store.jobs.manual_actions.retry_all, ids)

    def read_batch(self, batch_id: int) -> "BatchRecord":
        return self.open().read(store.owners.batches.get_batch, batch_id)

    def cancel_batch(self, batch_id: int) -> "BatchRecord":
        return self.open().write(store.owners.cancel_and_wake.cancel_batch, batch_id)

    def block(
        self, before_commit: Callable[[], object], rolled_back: Callable[[], object]
    ) -> framework.Block | None:
        for each in framework.installed:
            return each.block(self.settings.database_url, before_commit, rolled_back)
        return None

    def migrate(self, report: Callable[[str], object] | None = None) -> int:
        self.check_location()
        with closing(store.db.database.Database(self.settings)) as database:
            return store.migrations.migrate(database, report)

    def migration_script(self, *, only_missing: bool) -> str:
        with closing(store.db.database.Database(self.settings)) as database:
            return store.migrations.script(database, only_missing=only_missing)

    def travel(self, seconds: float) -> None:
        """Move the clock, for a test. This opens nothing."""
        (self._database or self).clock_offset += micros(seconds)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()

    def _open_anew(self) -> "Database":
        database = store.db.database.Database(self.settings)
        # On SQLite, no other connection could create the tables during the framework's transaction.
        database.borrows = database.engine.file is not None
        is_borrowed = database.borrowed_connection() is not None
        self._tables_may_vanish |= is_borrowed and bool(store.migrations.missing(database))
        store.migrations.require_for_client(database, auto_migrate=self.settings.auto_migrate)
        database.clock_offset, database.borrows = self.clock_offset, True
        if not (is_borrowed and self._tables_may_vanish):  # a rollback would drop the new tables
            self._database = database
        return database
