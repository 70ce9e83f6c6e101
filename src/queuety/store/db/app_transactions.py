"""Transactions in the queue's database for the app's own statements, through SQLAlchemy."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, QueuePool, create_engine
from sqlalchemy import Engine as SQLAlchemyEngine

from queuety.store.engines.base import Engine


class AppTransactions:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._by_process: dict[int, SQLAlchemyEngine] = {}  # a fork leaves its parent's alone

    @contextmanager
    def begin(self) -> Iterator[Connection]:
        own = self._by_process.get(os.getpid()) or self._open()
        with own.begin() as connection:
            for statement in self._engine.begin_for_app():
                connection.exec_driver_sql(statement)
            yield connection

    def close(self) -> None:
        if own := self._by_process.get(os.getpid()):
            own.dispose()

    def _open(self) -> SQLAlchemyEngine:
        made = create_engine(
            self._engine.sqlalchemy_url,
            creator=self._engine.connect_for_app,
            poolclass=QueuePool,
            max_overflow=-1,  # as many as the runner has slots
            pool_pre_ping=True,
        )
        return self._by_process.setdefault(os.getpid(), made)
