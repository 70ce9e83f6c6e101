"""An empty database for one test, and a way into it that does not go through queuety."""

import sqlite3
from contextlib import closing


class Database:
    """Each kind has an `engine`, a `url`, and `connect()`, with the driver's own defaults."""

    def execute(self, statement):
        with closing(self.connect()) as connection:
            rows = run(connection, statement)
            connection.commit()
            return rows

    def count(self, table):
        return self.execute(f"SELECT count(*) FROM {table}")[0][0]


class SQLiteDatabase(Database):
    engine = "sqlite"

    def __init__(self, folder):
        self.path = folder / "test.db"
        self.url = f"sqlite:///{self.path}"

    def connect(self):
        return sqlite3.connect(self.path, timeout=30, check_same_thread=False)

    def freeze_between_transactions(self, process):
        """Frozen with SQLite's one write lock, it would hold up everybody until it woke."""
        with closing(self.connect()) as connection:
            connection.execute("BEGIN IMMEDIATE")
            process.freeze()


def run(connection, statement):
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement)
        return [tuple(row) for row in cursor.fetchall()] if cursor.description else []
