"""What the executors of one process have in common: the app's code, started and ready to run."""

from queuety.defining.definition import Definition
from queuety.defining.finding import Finder
from queuety.defining.lifecycle import Lifecycle
from queuety.model.errors import AppError, UnknownHandler
from queuety.model.faults import Fault
from queuety.model.owners import CALLED_BY_OWNER, Owner
from queuety.settings import Settings


class Workshop:
    def __init__(self, settings: Settings, finder: Finder) -> None:
        self.settings = settings
        self.app = finder.packages
        self.lifecycle = Lifecycle()
        self.seen: dict[str, Definition] = {}  # those whose options are known to be sound
        self._finder = finder

    def start_up(self) -> None:
        try:
            self.lifecycle.start()
        except Exception as error:
            fault = Fault.of(error)
            raise AppError(f"a runner's start hook failed: {fault}", fault.traceback) from error

    def definition(self, name: str, kind: Owner | None) -> Definition:
        found = (
            self._finder.step(name) if kind in CALLED_BY_OWNER else self._finder.definition(name)
        )
        self._start_up_for(name)
        return found

    def catch_handler(self, name: str) -> object:
        found = self._finder.catch_handler(name)
        self._start_up_for(name)
        return found

    def _start_up_for(self, name: str) -> None:
        """Hooks may have come with its module. If one fails, so has the import, in effect."""
        try:
            self.start_up()
        except AppError as error:
            raise UnknownHandler(f"no worker can load {name}: {error}") from error
