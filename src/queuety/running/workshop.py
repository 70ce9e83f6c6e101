"""What the executors of one process have in common: the app's code, started and ready to run."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from queuety.defining.definition import Definition
from queuety.defining.finding import Finder
from queuety.defining.lifecycle import Lifecycle
from queuety.model import framework
from queuety.model.errors import AppError, UnknownHandler
from queuety.model.faults import Fault
from queuety.model.owners import CALLED_BY_OWNER, Owner
from queuety.running.initial_context import InitialContext
from queuety.running.process_state import ProcessState
from queuety.settings import Settings

T = TypeVar("T")


class Workshop:
    def __init__(self, settings: Settings, finder: Finder, context: InitialContext) -> None:
        """The app has been imported in that context."""
        self.settings = settings
        self.app, self.skipped = finder.packages, finder.skipped
        self.context = context
        self.seen: dict[str, Definition] = {}  # those whose options are known to be sound
        self._finder = finder
        self._lifecycle = Lifecycle()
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
