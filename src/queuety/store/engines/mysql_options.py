"""From the options in a MySQL URL, which every provider spells its own way, to PyMySQL's."""

from typing import Any

from queuety.model import values
from queuety.model.errors import SettingsError
from queuety.store.engines.addresses import Address
from queuety.store.engines.mysql_tls import TLS_OPTIONS, tls_arguments

_MEANT_FOR_OTHERS = ("charset", "reconnect", "connect_timeout", "read_timeout", "write_timeout")
_KNOWN = (*TLS_OPTIONS, *_MEANT_FOR_OTHERS, "unix_socket")


def connect_arguments(address: Address) -> dict[str, Any]:
    given = [option for option in address.every_option if option[0] != "timeout"]
    options = [(key.lower().replace("-", "_"), value) for key, value in given]
    for key, _ in options:
        if key not in _KNOWN:
            hint = values.suggestion(key, [*_KNOWN, "timeout"])
            raise SettingsError(f"unknown option {key!r} in database_url; {hint}")
    if not address.database:
        raise SettingsError("database_url must end with the database's name")
    return {
        "host": address.host,
        "port": address.port or 3306,
        "database": address.database,
        "user": address.user,
        "password": (address.password or "").encode(),
        "unix_socket": dict(options).get("unix_socket"),
        **tls_arguments(options),
    }
