"""A server's URL, taken apart. Nothing here may put any of a password into a message."""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from queuety.model.errors import SettingsError


@dataclass(frozen=True)
class Address:
    label: str
    host: str | None
    port: int | None
    user: str | None
    database: str | None
    password: str | None = field(repr=False)
    options: dict[str, str] = field(repr=False)  # the last value of each
    every_option: list[tuple[str, str]] = field(repr=False)


def parse_address(url: str) -> Address:
    try:
        parts = urlsplit(url)
        port = parts.port
        if parts.fragment or "@" in parts.path or ("@" in parts.query and not parts.path):
            raise ValueError
    except ValueError:
        raise SettingsError(
            "database_url must look like scheme://user:password@host:port/name, with any / ? # [ ] "
            "or % in the password written as %2F %3F %23 %5B %5D or %25"
        ) from None
    who = f"{parts.username}@" if parts.username else ""
    label = f"{parts.scheme}://{who}{parts.netloc.rpartition('@')[2]}{parts.path}"
    host, user, database, password = (
        unquote(part) if part else None
        for part in (parts.hostname, parts.username, parts.path[1:], parts.password)
    )
    options = parse_qsl(parts.query)
    return Address(label, host, port, user, database, password, dict(options), options)
