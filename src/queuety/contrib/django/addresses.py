"""From an entry of Django's `DATABASES` to a `database_url`."""

import re
from collections.abc import Mapping
from configparser import ConfigParser
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from django.db.backends.base.base import BaseDatabaseWrapper

# Django's own, or psycopg's, and so unknown to libpq.
_NOT_FOR_LIBPQ = {
    *("assume_role", "isolation_level", "pool", "server_side_binding"),
    *("context", "cursor_factory", "prepare_threshold"),
}
_TLS_OPTIONS = ("ssl_mode", "ssl_ca", "ssl_cert", "ssl_key", "ssl_disabled")


def url_of(connection: BaseDatabaseWrapper) -> str | None:
    """None for a database that Queuety cannot use."""
    builders = {"sqlite": _sqlite, "postgresql": _postgresql, "mysql": _mysql}
    build = builders.get(connection.vendor)
    return build(connection.settings_dict) if build else None


def _sqlite(database: Mapping[str, Any]) -> str:
    name = str(database["NAME"])
    path, _, query = name.removeprefix("file:").partition("?")
    if name == ":memory:" or "mode=memory" in query:  # as in Django's tests
        return f"sqlite:///{quote(path)}?mode=memory"
    return f"sqlite:///{quote(str(Path(path if name.startswith('file:') else name).absolute()))}"


def _postgresql(database: Mapping[str, Any]) -> str:
    given = database["OPTIONS"]
    options = {key: it for key, it in given.items() if key not in _NOT_FOR_LIBPQ and it is not None}
    if role := given.get("assume_role"):
        options["options"] = f"{options.get('options', '')} -c role={role}".strip()
    place = _place(database)
    if not re.fullmatch(r"[\w.-]*", place["host"]):  # a socket's folder, IPv6, or several hosts
        options |= {key: place.pop(key) for key in ("host", "port") if place[key]}
    return _url("postgresql", place, options)


def _mysql(database: Mapping[str, Any]) -> str:
    given = database["OPTIONS"]
    place = _client_section(given.get("read_default_file"))
    place |= {key: it for key, it in _place(database).items() if it}
    place |= {key: str(given[key]) for key in _place(database) if key in given}
    options = {key: given[key] for key in (*_TLS_OPTIONS, "unix_socket") if given.get(key)}
    if tls := given.get("ssl"):
        files = tls.items() if isinstance(tls, Mapping) else ()
        named = {f"ssl_{key}": it for key, it in files if f"ssl_{key}" in _TLS_OPTIONS}
        options = (named or {"ssl_mode": "required"}) | options
    if socket := place.pop("host" if place.get("host", "").startswith("/") else "socket", None):
        options.setdefault("unix_socket", socket)
    return _url("mysql", place, options)


def _client_section(option_file: str | None) -> dict[str, str]:
    parser = ConfigParser(allow_no_value=True, strict=False, interpolation=None)
    parser.read([Path(option_file).expanduser()] if option_file else [], "utf-8-sig")
    section = parser["client"].items() if parser.has_section("client") else ()
    return {key: re.sub(r"^(['\"])(.*)\1$", r"\2", it) for key, it in section if it}


def _place(database: Mapping[str, Any]) -> dict[str, str]:
    named = {key.lower(): database[key] for key in ("USER", "PASSWORD", "HOST", "PORT")}
    return {key: str(it or "") for key, it in (named | {"database": database["NAME"]}).items()}


def _url(scheme: str, place: Mapping[str, str], options: Mapping[str, object]) -> str:
    user, password, name = (
        quote(place.get(key, ""), safe="") for key in ("user", "password", "database")
    )
    login = f"{user}{password and f':{password}'}@" if user or password else ""
    host, port = place.get("host", ""), place.get("port", "")
    server = (f"[{host}]" if ":" in host else host) + (port and f":{port}")
    return f"{scheme}://{login}{server}/{name}?{urlencode(options)}".removesuffix("?")


def former_url_of(connection: BaseDatabaseWrapper) -> str | None:
    return None
