"""Passing a process's settings to those of its children that are new interpreters."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec import json

from queuety.model.text import without_password

_VARIABLE = "_QUEUETY_OF_THE_PARENT"
_PASSWORD = r"^[^/]*//[^:/?#]*:[^/?#]+@|\?.*password="


class ParentSettings(NamedTuple):
    flags: Mapping[str, object]
    configured: Mapping[str, object]
    in_effect: Mapping[str, object]  # for whatever the child finds no other source of
    is_a_test: bool = False
    lacks_password: bool = False
    variable: str | None = None  # its QUEUETY_DATABASE_URL
    lacks_keys: bool = False


_Describe = Callable[[], ParentSettings | None]
_Receive = Callable[[ParentSettings], None]


class _SettingsForChild:
    """multiprocessing pickles this with each child that it spawns, which passes on the settings."""

    def __init__(self, describe: _Describe, receive: _Receive) -> None:
        self._describe = describe
        self._receive = receive

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle, (self._describe(), self._describe, self._receive)


def share_with_multiprocessing(describe: _Describe, receive: _Receive) -> None:
    """A variable would show the password to every program, and be out of date in a fork server."""
    import multiprocessing

    vars(multiprocessing.current_process())["_config"]["queuety"] = _SettingsForChild(
        describe, receive
    )


def has_started_as_a_child() -> bool:
    """Until then it is only importing its parent's modules again."""
    return sys.modules["multiprocessing"].parent_process() is not None


def share_with_programs(database_url: str, table_prefix: str, has_keys: bool) -> None:
    """For those that a job starts. They are never given a password or a key."""
    has_password = bool(re.search(_PASSWORD, database_url, re.IGNORECASE))
    shown = without_password(database_url) if has_password else database_url
    os.environ[_VARIABLE] = json.encode([shown, table_prefix, has_password, has_keys]).decode()


def from_a_job() -> ParentSettings | None:
    """If this program was started by one."""
    if not (text := os.environ.get(_VARIABLE)):
        return None
    url, prefix, lacks_password, lacks_keys = json.decode(text, type=tuple[str, str, bool, bool])
    in_effect = {"database_url": url, "table_prefix": prefix}
    return ParentSettings({}, {}, in_effect, lacks_password=lacks_password, lacks_keys=lacks_keys)


def _unpickle(
    parent: ParentSettings | None, describe: _Describe, receive: _Receive
) -> _SettingsForChild:
    if parent:
        receive(parent)
    return _SettingsForChild(describe, receive)  # for the child's own children
