"""The names under which code is stored."""

import sys
from pathlib import Path
from typing import Any

from queuety.model import validators
from queuety.model.errors import DefinitionError

_SCRIPTS = ("__main__", "__mp_main__")


def dotted_name(target: Any) -> str:
    """`module.QualifiedName`, with a script called what a worker would import it as."""
    return f"{importable(target.__module__)}.{target.__qualname__}"


def chosen_name(name: object) -> str:
    chosen = validators.checked("a job's name", validators.name, name)
    if chosen.startswith("queuety."):
        raise DefinitionError(f"names that start with 'queuety.' are reserved, so not {chosen!r}")
    return chosen


def checked_aliases(job_name: str, given: object) -> tuple[str, ...]:
    names = () if given is None else validators.one_or_many(given)
    return tuple(validators.checked(f"{job_name}: an alias", validators.name, it) for it in names)


def why_unreachable(name: str) -> str | None:
    """Why no other process could import the code with this dotted name, if that is so."""
    if "<lambda>" in name:
        return "it is a lambda"
    if "<locals>" in name:
        return "it is defined inside a function"
    if name.partition(".")[0] in _SCRIPTS:
        return "it is not defined in a file that can be imported"
    if len(name) > validators.MAX_NAME_LENGTH:
        return f"its name is longer than {validators.MAX_NAME_LENGTH} characters"
    return None


def locate_script(path: Path) -> tuple[Path, str]:
    """The folder to import a file from, and the name that it has there."""
    path = path.resolve()
    folder, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (folder / "__init__.py").is_file():
        folder, parts = folder.parent, [folder.name, *parts]
    return folder, ".".join(parts)


def importable(module_name: str) -> str:
    if module_name not in _SCRIPTS:
        return module_name
    module = sys.modules[module_name]
    if module.__spec__ is not None:  # run with python -m
        return module.__spec__.name
    file = getattr(module, "__file__", "")
    return locate_script(Path(file))[1] if file.endswith(".py") else module_name
