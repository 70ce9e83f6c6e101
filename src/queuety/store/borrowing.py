"""Finding the driver's connection inside whatever the caller has lent."""

import sys
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from queuety.model.errors import OptionError


def driver_connection(lent: Any) -> object:
    orm = sys.modules.get("sqlalchemy.orm")  # there are no sessions unless someone has imported it
    try:
        if orm and isinstance(lent, orm.Session | orm.scoped_session):
            lent = lent.connection()
        if not isinstance(lent, Connection):
            return lent
        if not lent.in_transaction():
            lent.begin()  # as its own first statement would, or its commit() would do nothing
        return lent.connection.dbapi_connection
    except SQLAlchemyError as error:
        raise OptionError(f"the connection cannot be used: {error}") from error
