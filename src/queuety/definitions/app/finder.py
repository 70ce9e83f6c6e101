"""From a name in the database to code, without letting a row choose just any code."""

import importlib.util
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

from queuety.definitions import chains, registry, step_code
from queuety.definitions.app.importing import import_app, import_module
from queuety.definitions.definition import Definition
from queuety.definitions.names import dotted_name
from queuety.model.errors import AppError, UnknownHandler

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


class Finder:
    """Imports the app, and nothing outside it or, with no app, outside the project."""

    def __init__(self, app: Sequence[str]) -> None:
        self.packages, self.skipped = import_app(app)
        self._project = Path.cwd().resolve()

    def definition(self, name: str) -> Definition:
        if definition := registry.find(name):
            return definition
        self._import_home_of(name)
        if definition := registry.find(name):
            return definition
        raise self._unknown(name)

    def catch_handler(self, name: str) -> object:
        return chains.known_catch_handlers.get(name) or self._plain(name, chains.is_catch_handler)

    def step(self, name: str) -> Definition:
        """A job's definition, or else a plain class or function."""
        try:
            return step_code.known_steps.get(name) or self.definition(name)
        except UnknownHandler:
            return step_code.definition_for(self._plain(name, step_code.is_plain_step))

    def _plain(self, name: str, will_do: Callable[[object], bool]) -> object:
        home = self._import_home_of(name)
        found: object = home
        for attribute in name.removeprefix(f"{home.__name__}.").split(".") if home else ():
            found = getattr(found, "__dict__", {}).get(attribute)
        # The name must be the handler's own: `jobs.os.system` is not `jobs`'s to give out.
        if not will_do(found) or dotted_name(found) != name:
            raise self._unknown(name)
        return found

    def _import_home_of(self, name: str) -> ModuleType | None:
        """Import the longest start of `name` that is a module of the app or the project."""
        parts = name.split(".")
        home = None
        for end in range(1, len(parts)):
            module_name = ".".join(parts[:end])
            if any(package.startswith(f"{module_name}.") for package in self.packages):
                continue
            if not all(parts[:end]) or not self._may_import(module_name):
                break
            try:
                home = import_module(module_name)
            except AppError as error:
                raise UnknownHandler(f"no worker can load {name}: {error}") from None
        return home

    def _may_import(self, module_name: str) -> bool:
        if self.packages and not f"{module_name}.".startswith(self._prefixes()):
            return False
        if module_name.endswith("__main__") and module_name not in self.packages:
            return False
        importlib.invalidate_caches()  # the file may be newer than this process
        try:
            spec = importlib.util.find_spec(module_name)
        except (ImportError, ValueError):
            return False
        if spec is None or self.packages:
            return spec is not None
        places = spec.submodule_search_locations or [spec.origin or ""]
        return all(self._is_in_project(Path(place)) for place in places)

    def _prefixes(self) -> tuple[str, ...]:
        return tuple(f"{package}." for package in self.packages)

    def _is_in_project(self, path: Path) -> bool:
        if not path.is_absolute():  # "built-in" or "frozen"
            return False
        path = path.resolve()
        installed = {"site-packages", "dist-packages"}.intersection(path.parts)
        return path.is_relative_to(self._project) and not (
            installed or path.is_relative_to(_STANDARD_LIBRARY)
        )

    def _unknown(self, name: str) -> UnknownHandler:
        package, is_program, _ = name.partition(".__main__.")
        if is_program:
            return UnknownHandler(f"{name} is found only with --app {package}.__main__")
        if self.packages:
            problem = f"the app ({', '.join(self.packages)}) does not define {name}"
            if any(not it.module.endswith(".__main__") for it in self.skipped):
                problem += "; it skips tests and migrations, and folders with no __init__.py"
            return UnknownHandler(problem)
        return UnknownHandler(f"{name} is not in the project's modules, and no app is set")
