"""What the settings are, and reading them from the environment and pyproject.toml."""

import os
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import quote, unquote, urlencode

import msgspec

from queuety.model import validators
from queuety.model.encryption import key_bytes
from queuety.model.errors import SettingsError
from queuety.model.jobs.backoff import Backoff, BackoffLike, check_backoff
from queuety.model.text import without_password

DEFAULT_DATABASE_URL = "sqlite:///queuety.db"
URL_VARIABLE = "QUEUETY_DATABASE_URL"
LOG_FORMATS = ("text", "json")

_ENGINES = {
    "sqlite": "sqlite",
    **dict.fromkeys(["postgres", "postgresql", "pgsql", "psql"], "postgres"),
    **dict.fromkeys(["postgis", "timescale", "timescalegis"], "postgres"),
    **dict.fromkeys(["mysql", "mariadb", "mysql2", "mysqlgis", "mysql-connector"], "mysql"),
}

# Where some settings came from, as an error message would say it, and their values.
Source = tuple[str, Mapping[str, object]]


@dataclass(frozen=True, slots=True)
class Settings:
    database_url: str = field(default=DEFAULT_DATABASE_URL, repr=False)
    app: tuple[str, ...] = ()
    retry_backoff: Backoff = "exponential"
    backoff_jitter: float = 0.0
    max_execution_time: float = 300.0
    kill_grace: float = 2.0
    stale_timeout: float = 60.0
    shutdown_grace: float = 25.0
    retention_days: float = 7.0
    metrics_days: float = 30.0
    worker_max_jobs: int | None = None
    worker_max_memory: int | None = None
    worker_idle_timeout: float = 15.0
    memory_headroom_mb: int = 64
    max_payload_bytes: int = 8 * 1024 * 1024
    max_artifact_bytes: int = 256 * 1024 * 1024
    table_prefix: str = "queuety_"
    auto_migrate: bool = True
    log_format: str = "text"
    encryption_keys: tuple[str, ...] = field(default=(), repr=False)


class SettingKeywords(TypedDict, total=False):
    """Every setting but `database_url`, which comes first wherever these are taken."""

    app: str | Sequence[str] | None
    retry_backoff: BackoffLike
    backoff_jitter: float
    max_execution_time: validators.Duration
    kill_grace: validators.Duration
    stale_timeout: validators.Duration
    shutdown_grace: validators.Duration
    retention_days: float
    metrics_days: float
    worker_max_jobs: int | None
    worker_max_memory: int | None
    worker_idle_timeout: validators.Duration
    memory_headroom_mb: int
    max_payload_bytes: int
    max_artifact_bytes: int
    table_prefix: str
    auto_migrate: bool
    log_format: str
    encryption_keys: str | Sequence[str] | None


def load_settings(*strongest_first: Source) -> Settings:
    """Combine these sources with the environment, the nearest pyproject.toml and the defaults."""
    default: dict[str, Any] = {"database_url": default_database_url()}
    return Settings(**(default | chosen_settings(*strongest_first)))


def default_database_url() -> str:
    return _database_url(DEFAULT_DATABASE_URL)


def chosen_settings(*strongest_first: Source) -> dict[str, Any]:
    """The same, without the defaults."""
    chosen: dict[str, Any] = {}
    for source in reversed([*strongest_first, *_environment(), *_pyproject()]):
        chosen |= check_settings(source)
    return chosen


def check_settings(source: Source) -> dict[str, object]:
    origin, given = source
    for key in given:
        if key not in _CHECKS:
            hint = validators.suggestion(key, _CHECKS)
            raise SettingsError(f"unknown setting {key!r} in {origin}; {hint}")
    return {key: _check(key, value, origin) for key, value in given.items() if value is not None}


def engine_of(url: str) -> str:
    """The kind of database in a URL, or nothing. A driver, as in `mysql+pymysql`, is ignored."""
    scheme, found, _ = url.partition("://")
    return _ENGINES.get(scheme.partition("+")[0], "") if found else ""


def with_option(url: str, name: str, value: object) -> str:
    return f"{url}{'&' if '?' in url else '?'}{urlencode({name: value}, quote_via=quote)}"


def split_sqlite_url(url: str) -> tuple[Path, str]:
    """Its file and its query, once `check_settings` has accepted it."""
    path, _, query = url.removeprefix("sqlite:///").partition("?")
    return Path(unquote(path)), query


def project_root() -> Path:
    """The folder of the nearest pyproject.toml, or else the working directory."""
    here = Path.cwd()
    return next((up for up in (here, *here.parents) if (up / "pyproject.toml").is_file()), here)


def _check(key: str, value: object, origin: str) -> object:
    try:
        return _CHECKS[key](value)
    except ValueError as error:
        if key == "encryption_keys":  # which no message may show
            raise SettingsError(f"{key} in {origin} {error}") from None
        if isinstance(value, str):  # a URL may lack its scheme
            lacking = "" if "://" in value else "://"
            value = without_password(lacking + value).removeprefix(lacking)
        raise SettingsError(f"{key} in {origin} {error}, not {reprlib.repr(value)}") from None


# Not settings: the test suite's variables, the one that only `queuety web` reads, and what
# Kubernetes adds for a service called queuety.
_FOREIGN_VARIABLES = r"test_.*|web_password|(.*_)?(service_host|(service_)?port(_.*)?)"
_TEXT_SETTINGS = ("database_url", "app", "table_prefix", "encryption_keys")


def _environment() -> Iterator[Source]:
    for variable, text in os.environ.items():
        key = variable.removeprefix("QUEUETY_").lower()
        is_set = text or key == "encryption_keys"  # a secret that failed to load is not "no keys"
        if variable.startswith("QUEUETY_") and is_set and not re.fullmatch(_FOREIGN_VARIABLES, key):
            yield f"the variable {variable}", {key: text if key in _TEXT_SETTINGS else _read(text)}


def _read(text: str) -> object:
    """A number, a boolean or a list (with or without brackets), or else the text itself."""
    bare_list = "," in text and not text.startswith("[")
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(f"[{text}]" if bare_list else text.lower())
    return text


def _pyproject() -> Iterator[Source]:
    path = project_root() / "pyproject.toml"
    if not path.is_file():
        return
    import tomllib

    try:
        tools = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {})
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read {path}: {error}") from None
    table = tools.get("queuety", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise SettingsError(f"tool.queuety in {path} must be a table")
    yield f"[tool.queuety] of {path}", table


def _database_url(value: object) -> str:
    url = value.strip() if isinstance(value, str) else ""
    if engine_of(url) in ("postgres", "mysql"):
        return url
    _, found, rest = url.partition(":///")
    if engine_of(url) != "sqlite" or not found:
        raise ValueError("must start with sqlite:///, postgresql://, mysql:// or mariadb://")
    path, mark, query = rest.partition("?")
    if path in ("", ":memory:"):
        raise ValueError("must name a file, which workers can open too")
    absolute = str(project_root() / unquote(path))
    return f"sqlite:///{re.sub('[%?]', lambda found: quote(found[0]), absolute)}{mark}{query}"


def _app(value: object) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError("must be module names, separated by commas")
    return tuple(name.strip() for name in names if name.strip())


def _stale_timeout(value: object) -> float:
    if (timeout := validators.seconds(value)) < 1:
        raise ValueError("must be at least 1 second")
    return timeout


def _days(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 36500:
        raise ValueError("must be a number of days from 0 to 36,500")
    return float(value)


def _count_or_off(value: object) -> int:
    return 0 if value in (0, "off") else validators.count(value)


def _table_prefix(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[a-z_][a-z0-9_]{0,29}", value):
        raise ValueError("must be 1 to 30 of a-z, 0-9 and _, with no digit first")
    return value


def _log_format(value: object) -> str:
    if value not in LOG_FORMATS:
        raise ValueError("must be text or json")
    return str(value)


def _encryption_keys(value: object) -> tuple[str, ...]:
    given = value.split(",") if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not all(isinstance(key, str) for key in given):
        raise ValueError("must be keys as text, separated by commas")
    keys = tuple(key.strip() for key in given if key.strip())
    if given and not keys:
        raise ValueError("is empty; to store data without encryption, do not set it")
    for key in keys:
        key_bytes(key)
    if keys and not find_spec("cryptography"):
        raise ValueError("needs queuety's extra [encryption]; run `pip install cryptography`")
    return keys


def _switch(value: object) -> bool:
    try:
        return msgspec.convert(value, bool, strict=False)
    except msgspec.ValidationError:
        raise ValueError("must be true or false") from None


_CHECKS: dict[str, Callable[[object], object]] = {
    "database_url": _database_url,
    "app": _app,
    "retry_backoff": check_backoff,
    "backoff_jitter": validators.share,
    "max_execution_time": validators.seconds,
    "kill_grace": validators.seconds,
    "stale_timeout": _stale_timeout,
    "shutdown_grace": validators.seconds,
    "retention_days": _days,
    "metrics_days": _days,
    "worker_max_jobs": _count_or_off,
    "worker_max_memory": _count_or_off,
    "worker_idle_timeout": validators.seconds,
    "memory_headroom_mb": _count_or_off,
    "max_payload_bytes": validators.count,
    "max_artifact_bytes": validators.size,
    "table_prefix": _table_prefix,
    "auto_migrate": _switch,
    "log_format": _log_format,
    "encryption_keys": _encryption_keys,
}
