"""Importing the modules that the `app` setting names."""

import importlib
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from queuety.defining.names import locate_script
from queuety.dispatching.sinks import importing_app
from queuety.model.errors import AppError
from queuety.model.faults import Fault
from queuety.settings import project_root


def import_app(entries: Sequence[str], *, searches_project: bool = True) -> list[str]:
    """Import each module, script or package with its submodules, and return their names."""
    for folder in (project_root(), Path.cwd()) if searches_project else ():
        _search_first(folder)
    return [_import_entry(entry) for entry in entries]


def import_module(name: str) -> ModuleType:
    try:
        with importing_app():
            return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise AppError(f"cannot import the app: there is no module {name!r}") from None
        fault = Fault.of(error)
        raise AppError(f"importing {name} failed: {fault}", fault.traceback) from error


def _import_entry(entry: str) -> str:
    if entry.endswith(".py"):
        return _import_script(entry)
    if not all(entry.split(".")) or "/" in entry:
        raise AppError(f"the app must be a module's name or a .py file, not {entry!r}")
    _import_submodules(import_module(entry))
    return entry


def _import_script(entry: str) -> str:
    path = Path(entry) if Path(entry).is_file() else project_root() / entry
    if not path.is_file():
        raise AppError(f"cannot import the app: there is no file {entry!r}")
    folder, name = locate_script(path)
    _search_first(folder)
    found = getattr(import_module(name), "__file__", None)
    if found is None or not path.samefile(found):
        raise AppError(f"cannot import {entry}: the name {name!r} is taken by another module")
    return name


def _import_submodules(package: ModuleType) -> None:
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if found.name != "__main__":  # importing that would run the program
            _import_submodules(import_module(f"{package.__name__}.{found.name}"))


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
