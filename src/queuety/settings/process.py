"""The settings of the default client, which a process can change as it starts up."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import NamedTuple

from queuety.model import framework
from queuety.model.errors import SettingsError
from queuety.settings import children
from queuety.settings.children import ParentSettings
from queuety.settings.sources import (
    URL_VARIABLE,
    Settings,
    Source,
    check_settings,
    chosen_settings,
    load_settings,
)

_MOVE_IT = "run its jobs and then remove it, or name the database that you mean with {}"


class FormerChoice(NamedTuple):
    """Where the queue was, or would have been, before something moved it."""

    settings: Settings
    cause: str
    remedy: str


class ProcessSettings:
    """Flags, `configure()`, a framework's, the environment, pyproject.toml, then the parent's."""

    def __init__(self) -> None:
        self.former: FormerChoice | None = None  # as of the last call of `current`
        self._overrides: dict[str, object] = {}
        self._flags: dict[str, object] = {}
        self._configured: dict[str, object] = {}
        self._frameworks: Source = ("", {})
        self._parent = children.from_a_job()
        self._names_a_database = False  # by a flag or a call of its own, and not its parent's
        self._arriving: ParentSettings | None = None
        self._variable: str | None = None  # as it was when the settings were last read
        self._current: Settings | None = None

    @property
    def configured_url(self) -> str | None:
        return str(self._configured.get("database_url", "")) or None

    def set_flags(self, flags: Mapping[str, object]) -> None:
        self._flags = check_settings(("a flag", flags))
        self._current = None
        self._names_a_database |= "database_url" in self._flags
        if self._flags:
            self.share()

    def configure(self, given: Mapping[str, object]) -> None:
        self._hear_from_the_parent()
        kept = {key: value for key, value in self._configured.items() if key not in given}
        self._configured = kept | check_settings(("configure()", given))
        self._names_a_database |= "database_url" in given
        self._current = None
        self.share()
        if url := self.configured_url:
            for each in framework.installed:
                each.note_configured(url)

    def pin_database(self) -> None:
        """For a runner: its jobs, and the processes that they start, use the worker's queue."""
        it = self.current()
        place = {"database_url": it.database_url, "table_prefix": it.table_prefix}
        self.set_flags(self._flags | place)
        children.share_with_programs(it.database_url, it.table_prefix)

    def share(self) -> None:
        children.share_with_multiprocessing(_describe, _receive)

    @contextmanager
    def overridden(self, flags: Mapping[str, object]) -> Iterator[None]:
        """For one test, whose own calls of `configure()` end with it."""
        before = self._overrides, self._configured
        self._overrides, self._current = check_settings(("a test", flags)), None
        self.share()
        try:
            yield
        finally:
            (self._overrides, self._configured), self._current = before, None

    @contextmanager
    def restoring_flags(self) -> Iterator[None]:
        """For a command that is run inside a longer-lived process."""
        before = self._flags
        try:
            yield
        finally:
            self._flags, self._current = before, None

    def current(self) -> Settings:
        if self._arriving:
            self._hear_from_the_parent()
        for each in framework.installed:  # whose test runner may have changed the database
            if (theirs := each.settings()) is not self._frameworks[1]:
                self._frameworks, self._current = (each.name, theirs), None
        if self._current is None:
            self._current, self.former = self._load()
        elif (variable := os.environ.get(URL_VARIABLE)) and variable != self._variable:
            return self.read_again()
        return self._current

    def read_again(self) -> Settings:
        """The app may have set variables since they were read, as `load_dotenv()` does."""
        before, former = self._current, self.former
        self._current = None
        after = self.current()
        if before and _place(before) != _place(after):
            remedy = _MOVE_IT.format("configure() or --database-url")
            former = former or FormerChoice(before, "a variable that the app has set", remedy)
        self.former = former or self.former
        return after

    def for_own_client(self, given: Mapping[str, object]) -> Settings:
        """For `Queuety(...)`, which must not take the default file where the queue is elsewhere."""
        source = ("Queuety()", given)
        settings = load_settings(source)
        is_named_elsewhere = framework.installed or "database_url" in self._flags or self._parent
        is_default = not self._overrides and "database_url" not in chosen_settings(source)
        if (
            is_named_elsewhere
            and is_default
            and self.current().database_url != settings.database_url
        ):
            raise SettingsError(
                "Queuety() would use queuety.db, and this process's queue is elsewhere; call "
                "the functions of the module queuety, or give it a database_url"
            )
        return settings

    def _load(self) -> tuple[Settings, FormerChoice | None]:
        self._variable = os.environ.get(URL_VARIABLE)
        ours = ("", self._overrides), ("", self._flags), ("", self._configured)
        settings = load_settings(*ours, self._frameworks)
        is_named = any("database_url" in given for _, given in ours)
        for each in framework.installed:
            if url := each.test_database(settings.database_url):
                return replace(settings, database_url=url), None
            if not is_named and (former := each.former_database()):
                was = load_settings(("", {"database_url": former[0]}), *ours, self._frameworks)
                return settings, FormerChoice(was, *former[1:])
        if (parent := self._parent) and self._needs_the_parent():
            return _with_the_parents(parent, chosen_settings(*ours))
        return settings, None

    def _needs_the_parent(self) -> bool:
        """Whether it would have taken the default file without its parent."""
        return not (self._names_a_database or "database_url" in chosen_settings(self._frameworks))

    def _for_a_child(self) -> ParentSettings | None:
        with suppress(SettingsError):  # the child will get that error itself, if it uses a queue
            in_effect, flags = asdict(self.current()), self._flags | self._overrides
            return ParentSettings(flags, self._configured, in_effect, bool(self._overrides))
        return None

    def _hear_from_the_parent(self) -> None:
        """Not at once, or a `configure()` at import would undo the parent's later ones."""
        if (parent := self._arriving) and children.has_started_as_a_child():
            self._parent, self._arriving, self._current = parent, None, None
            self._flags = {**parent.flags, **self._flags}
            self._configured = {**self._configured, **parent.configured}


def _with_the_parents(
    parent: ParentSettings, chosen: Mapping[str, object]
) -> tuple[Settings, FormerChoice | None]:
    if parent.lacks_password:
        raise SettingsError(
            f"a job started this program, and its queue is {parent.in_effect['database_url']}; "
            f"give it that with the password, in {URL_VARIABLE}"
        )
    settings, own = load_settings(("", {**parent.in_effect, **chosen})), load_settings()
    if parent.is_a_test or settings.database_url == own.database_url:
        return settings, None
    return settings, FormerChoice(own, "the parent process", _MOVE_IT.format("configure()"))


def _place(settings: Settings) -> tuple[str, str]:
    return settings.database_url, settings.table_prefix


def _describe() -> ParentSettings | None:
    return process_settings._for_a_child()


def _receive(parent: ParentSettings) -> None:
    process_settings._arriving = parent


process_settings = ProcessSettings()
