"""The settings of the default client, which a process can change as it starts up."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import NamedTuple

from queuety.model import framework
from queuety.model.errors import SettingsError
from queuety.model.text import without_password
from queuety.settings import child_processes
from queuety.settings.child_processes import ParentSettings
from queuety.settings.sources import (
    URL_VARIABLE,
    Settings,
    Source,
    check_settings,
    chosen_settings,
    default_database_url,
    load_settings,
)

_MOVE_IT = (
    "run its jobs with `queuety drain --database-url` and then remove it, or name the database "
    "that you mean with {}"
)


class FormerChoice(NamedTuple):
    """Where the queue was, or would have been, before something moved it."""

    settings: Settings
    cause: str
    remedy: str
    is_a_guess: bool = False  # then failing to connect to it is not an error


class LocationChecks(NamedTuple):
    """What must be checked before the database is used."""

    former: FormerChoice | None = None  # which must hold no queue
    problem: str | None = None


class ProcessSettings:
    """Flags, `configure()`, a framework's, the environment, pyproject.toml, then the parent's."""

    def __init__(self) -> None:
        self.checks = LocationChecks()  # as of the last call of `current`
        self._overrides: dict[str, object] = {}
        self._flags: dict[str, object] = {}
        self._configured: dict[str, object] = {}
        self._frameworks: Source = ("", {})
        self._parent = child_processes.from_a_job()
        self._has_own_url = False  # by a flag or a call of its own, and not its parent's
        self._is_starting = False  # as a child of multiprocessing
        self._variable: str | None = None  # as it was when the settings were last read
        self._inherited_variables: tuple[str | None, ...] = ()  # by a child of multiprocessing
        self._current: Settings | None = None

    @property
    def configured_url(self) -> str | None:
        return str(self._configured.get("database_url", "")) or None

    def set_flags(self, flags: Mapping[str, object]) -> None:
        self._flags = check_settings(("a flag", flags))
        self._current = None
        self._has_own_url |= "database_url" in self._flags
        if self._flags:
            self.share()

    def configure(self, given: Mapping[str, object]) -> None:
        self._apply_parent_settings()
        kept = {key: value for key, value in self._configured.items() if key not in given}
        self._configured = kept | self._without_overruled(check_settings(("configure()", given)))
        self._has_own_url |= "database_url" in given
        self._current = None
        self.share()

    def pin_database(self) -> None:
        """For a runner: its jobs, and the processes that they start, use the worker's queue."""
        it = self.current()
        place = {"database_url": it.database_url, "table_prefix": it.table_prefix}
        self.configure({key: value for key, value in place.items() if key not in self._flags})
        child_processes.share_with_programs(
            it.database_url, it.table_prefix, bool(it.encryption_keys)
        )

    def share(self) -> None:
        child_processes.share_with_multiprocessing(_describe, _receive)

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
        if self._is_starting:
            self._apply_parent_settings()
        for each in framework.installed:  # whose test runner may have changed the database
            if (theirs := each.settings()) is not self._frameworks[1]:
                self._frameworks, self._current = (each.name, theirs), None
        if self._current is None:
            self._current, self.checks = self._load()
            self.share()
        elif (variable := os.environ.get(URL_VARIABLE)) and variable != self._variable:
            return self.read_again()
        return self._current

    def read_again(self) -> Settings:
        """The app may have set variables since they were read, as `load_dotenv()` does."""
        before, former = self._current, self.checks.former
        self._current = None
        after = self.current()
        if before and _place(before) != _place(after) and not self.checks.problem:
            remedy = _MOVE_IT.format("configure() or --database-url")
            former = former or FormerChoice(before, "a variable that the app has set", remedy)
        self.checks = self.checks._replace(former=former or self.checks.former)
        return after

    def for_own_client(self, given: Mapping[str, object]) -> Settings:
        """For `Queuety(...)`, which must not take the default file where the queue is elsewhere."""
        source = ("Queuety()", given)
        is_default = not self._overrides and "database_url" not in chosen_settings(source)
        is_named = self.names_a_database()
        if is_default and is_named and self.current().database_url != default_database_url():
            raise SettingsError(
                "Queuety() would use queuety.db, and this process's queue is elsewhere; call "
                "the functions of the module queuety, or give it a database_url"
            )
        return load_settings(source)

    def names_a_database(self) -> bool:
        """False if this process would use the default file."""
        return bool(self._parent) or "database_url" in chosen_settings(*self._sources())

    def _sources(self) -> tuple[Source, ...]:
        return ("", self._overrides), ("", self._flags), ("", self._configured), self._frameworks

    def _load(self) -> tuple[Settings, LocationChecks]:
        self._variable = os.environ.get(URL_VARIABLE)
        sources = self._sources()
        settings = load_settings(*sources)
        is_named = any("database_url" in given for _, given in sources[:-1])
        for each in framework.installed:
            if url := each.test_database(settings.database_url):
                return replace(settings, database_url=url), LocationChecks()
            if not is_named and (it := each.former_database()):
                was = load_settings(("", {"database_url": it.url}), *sources)
                return settings, LocationChecks(
                    FormerChoice(was, it.cause, it.remedy, it.is_a_guess)
                )
        return (
            self._merge_with_parent(self._parent) if self._parent else (settings, LocationChecks())
        )

    def _merge_with_parent(self, parent: ParentSettings) -> tuple[Settings, LocationChecks]:
        chosen, url = chosen_settings(*self._sources()), str(parent.in_effect["database_url"])
        is_named = any("database_url" in given for _, given in self._sources())
        if not is_named and self._variable in self._inherited_variables:
            # It may be a fork server's old one, or a path that the parent read in another folder.
            chosen.pop("database_url", None)
        if without_password(chosen.get("database_url", url)) != without_password(url):
            return load_settings(("", chosen)), LocationChecks()
        settings = load_settings(("", {**parent.in_effect, **chosen}))
        if parent.lacks_keys and not settings.encryption_keys:
            problem = "a job started this program, and its queue is encrypted; give it the keys"
            return settings, LocationChecks(problem=f"{problem}, in QUEUETY_ENCRYPTION_KEYS")
        has_own_url = self._has_own_url or "database_url" in chosen_settings(self._frameworks)
        if has_own_url or parent.is_a_test or url == default_database_url():
            return settings, LocationChecks()
        if parent.lacks_password:
            problem = f"a job started this program, and its queue is {url}; give it that"
            return settings, LocationChecks(
                problem=f"{problem} with the password, in {URL_VARIABLE}"
            )
        remedy = _MOVE_IT.format("configure()")
        return settings, LocationChecks(FormerChoice(load_settings(), "the parent process", remedy))

    def _for_a_child(self) -> ParentSettings | None:
        with suppress(SettingsError):  # the child will get that error itself, if it uses a queue
            in_effect, flags = asdict(self.current()), self._flags | self._overrides
            return ParentSettings(
                flags, self._configured, in_effect, bool(self._overrides), variable=self._variable
            )
        return None

    def _apply_parent_settings(self) -> None:
        """Only after the child's imports, or a `configure()` in them would undo the parent's."""
        if self._is_starting and self._parent and child_processes.has_started_as_a_child():
            self._is_starting, self._current = False, None
            self._configured = {**self._configured, **self._parent.configured, **self._parent.flags}

    def _without_overruled(self, given: dict[str, object]) -> dict[str, object]:
        """A child that imports the app late repeats calls that its parent's flags overruled."""
        flags, repeats = (self._parent.flags, self._parent.configured) if self._parent else ({}, {})
        return {
            key: flags.get(key, it) if repeats.get(key) == it else it for key, it in given.items()
        }


def _place(settings: Settings) -> tuple[str, str]:
    return settings.database_url, settings.table_prefix


def _describe() -> ParentSettings | None:
    return process_settings._for_a_child()


def _receive(parent: ParentSettings) -> None:
    process_settings._parent, process_settings._is_starting = parent, True
    process_settings._inherited_variables = parent.variable, os.environ.get(URL_VARIABLE)
    process_settings._current = None


process_settings = ProcessSettings()
