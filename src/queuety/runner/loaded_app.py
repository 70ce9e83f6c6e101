"""The user's app: importing it, running its start hooks, and finding its jobs by name."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from queuety.definitions.app.finder import Finder
from queuety.definitions.app.importing import import_app
from queuety.definitions.definition import Definition
from queuety.definitions.invoke.runner_hooks import RunnerHooks
from queuety.model import framework
from queuety.model.encryption import keyring_of
from queuety.model.errors import AppError, QueuetyError, SettingsError, UnknownHandler
from queuety.model.jobs.faults import Fault
from queuety.model.jobs.owners import CALLED_BY_OWNER, Owner
from queuety.runner.isolation.context_vars import InitialContext
from queuety.runner.isolation.process_state import ProcessState
from queuety.settings import Settings, process_settings

T = TypeVar("T")


class LoadedApp:
    def __init__(
        self,
        settings: Settings,
        finder: Finder,
        context: InitialContext,
        hooks: RunnerHooks | None = None,
    ) -> None:
        """The app has been imported in that context. Whoever gives `hooks` must stop them."""
        self.settings = settings
        self.keyring = keyring_of(settings.encryption_keys)
        self.app, self.skipped = finder.packages, finder.skipped
        self.context = context
        self.seen: dict[str, Definition] = {}  # those whose options are known to be sound
        self._finder = finder
        self._lifecycle, self._owns_hooks = hooks or RunnerHooks(), hooks is None
        self._process: ProcessState | None = None

    def start_up(self) -> None:
        self.context.run(self._run_start_hooks)

    def share_clients(self) -> None:
        """Let jobs share a framework's clients. Call this only where one job runs at a time."""
        for each in framework.installed:
            self.context.run(each.open_for_one_job_at_a_time)

    def remember_process(self) -> ProcessState:
        """Each job is to start from the state that the process has now."""
        self._process = ProcessState()
        return self._process

    def shut_down(self) -> None:
        if self._process:
            self._process.close()
        if self._owns_hooks:
            self.context.run(self._lifecycle.stop)
        self.context.pass_to_caller()

    def definition(self, name: str, kind: Owner | None) -> Definition:
        find = self._finder.step if kind in CALLED_BY_OWNER else self._finder.definition
        return self.context.run(partial(self._load, find, name))

    def catch_handler(self, name: str) -> object:
        return self.context.run(partial(self._load, self._finder.catch_handler, name))

    def _load(self, find: Callable[[str], T], name: str) -> T:
        """If finding it imports a module, later jobs start from the state that this leaves."""
        modules, had_run_hooks = len(sys.modules), self._lifecycle.has_run_start_hooks
        was_intact = self._process and not self._process.has_changed()
        try:
            found = find(name)
            self._run_start_hooks()
        except AppError as error:  # from a hook that came with its module
            raise UnknownHandler(f"no worker can load {name}: {error}") from error
        finally:
            if self._process and was_intact and (len(sys.modules) != modules or not had_run_hooks):
                self._process.remember()
        return found

    def _run_start_hooks(self) -> None:
        try:
            self._lifecycle.start()
        except Exception as error:
            fault = Fault.of(error)
            raise AppError(f"a runner's start hook failed: {fault}", fault.traceback) from error


_DJANGO_SETTINGS = ("settings*.py", "*/settings*.py", "settings/*.py", "*/settings/*.py")


def load_app(flags: Mapping[str, object]) -> tuple[Settings, Finder]:
    process_settings.set_flags(flags)
    if os.environ.get("DJANGO_SETTINGS_MODULE") and find_spec("django"):
        _set_up_django()
    app = process_settings.current().app
    finder = Finder(app)
    settings = process_settings.read_again()
    _refuse_default_file_in_django_project()
    return settings, finder if settings.app == app else Finder((*app, *settings.app))


def _refuse_default_file_in_django_project() -> None:
    """Beside manage.py, the default file is not the queue, even if a mistake has created it."""
    if (
        framework.installed
        or not Path("manage.py").is_file()
        or process_settings.names_a_database()
    ):
        return
    files = (file for pattern in _DJANGO_SETTINGS for file in Path().glob(pattern))
    if any(b"queuety.contrib.django" in file.read_bytes() for file in files):
        raise SettingsError(
            "this Django project's queue is not in queuety.db; run `python manage.py queuety`, or "
            "set DJANGO_SETTINGS_MODULE"
        )


def _set_up_django() -> None:
    """No module that uses its models can be imported before this."""
    import django.apps

    import_app(())  # for the path
    try:
        if not django.apps.apps.ready:
            django.setup()
    except QueuetyError:
        raise
    except Exception as error:
        fault = Fault.of(error)
        raise AppError(f"setting up Django failed: {fault}", fault.traceback) from error
