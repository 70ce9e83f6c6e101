"""Importing a package's files only when they are first used, as `store.reports` for example.

SQLAlchemy takes longer to import than all the rest of queuety. This way `import queuety`, `--help`
and a runner that does not dispatch never load it.
"""

from collections.abc import Callable, Collection
from importlib import import_module
from types import ModuleType
from typing import Any


def submodules_of(package: str) -> Callable[[str], ModuleType]:
    """A `__getattr__` for that package."""

    def load(name: str) -> ModuleType:
        try:
            return import_module(f"{package}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{package}.{name}":
                raise
            raise AttributeError(f"module {package!r} has no attribute {name!r}") from None

    return load


def names_from(
    namespace: dict[str, Any], submodules: Collection[str], **defined_in: str
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A `__getattr__` and a `__dir__` for the package with these globals."""
    package = namespace["__name__"]

    def load(name: str) -> object:
        if name in submodules:
            return import_module(f"{package}.{name}")
        if name not in defined_in:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        namespace[name] = getattr(import_module(f"{package}.{defined_in[name]}"), name)
        return namespace[name]

    return load, lambda: sorted({*namespace, *submodules, *defined_in})
