"""What else is going on in a PostgreSQL database."""

from sqlalchemy import column, func, select, table

from queuety.model.times import SECOND
from queuety.store.sql import now

_names = "pid application_name datname xact_start backend_xmin backend_xid backend_type"
_it = table("pg_stat_activity", *map(column, _names.split())).c

# Without pg_read_all_stats, the sessions of other roles have no type or start, and are left out.
OPEN_SNAPSHOTS = select(
    _it.pid, _it.application_name, now // SECOND - func.date_part("epoch", _it.xact_start)
).where(
    _it.datname == func.current_database(),
    _it.backend_type == "client backend",
    _it.pid != func.pg_backend_pid(),
    _it.xact_start.is_not(None),
    _it.backend_xmin.is_not(None) | _it.backend_xid.is_not(None),
)
