"""What the executors of one process have in common: the app's code, started and ready to run."""

from queuety.defining.definition import Definition
from queuety.defining.finding import Finder
from queuety.defining.lifecycle import Lifecycle
from queuety.settings import Settings


class Workshop:
    def __init__(self, settings: Settings, finder: Finder) -> None:
        self.settings = settings
        self.lifecycle = Lifecycle()
        self.seen: dict[str, Definition] = {}  # those whose options are known to be sound
        self._finder = finder

    def definition(self, name: str) -> Definition:
        found = self._finder.definition(name)
        self.lifecycle.start()  # any hooks that came with its module
        return found

    def catch_handler(self, name: str) -> object:
        found = self._finder.catch_handler(name)
        self.lifecycle.start()
        return found
