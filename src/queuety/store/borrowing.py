"""Finding the driver's connection inside whatever the caller has lent."""

import sys
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from queuety.model.errors import OptionError
from queuety.settings import engine_of
from queuety.store.engines.guests import Guest


def driver_connection(lent: Any) -> object:
    orm = sys.modules.get("sqlalchemy.orm")  # there are no sessions unless someone has imported it
    if type(lent).__module__ == "MySQLdb.connections":  # mysqlclient
        return Guest(lent, "mysql", lent.Error)
    if hasattr(lent, "run_sync"):
        raise OptionError("an async connection needs `await queuety.aio.enqueue(connection=...)`")
    try:
        if orm and isinstance(lent, orm.Session | orm.scoped_session):
            lent = lent.connection()
        return _inside(lent) if isinstance(lent, Connection) else lent
    except SQLAlchemyError as error:
        raise OptionError(f"the connection cannot be used: {error}") from error


def _inside(lent: Connection) -> object:
    if not lent.in_transaction():
        lent.begin()  # as its own first statement would, or its commit() would do nothing
    connection, dialect = lent.connection.dbapi_connection, lent.dialect
    if not dialect.is_async:
        return driver_connection(connection)
    return Guest(connection, engine_of(f"{dialect.name}://"), dialect.loaded_dbapi.Error)
