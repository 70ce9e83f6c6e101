"""Where a job was declared, to tell a second job from the same one declared again."""

import inspect
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple


class Origin(NamedTuple):
    module: str
    file: str  # the same for a script and for its import by name
    name: str
    # What the module was executing. A reload, or a notebook's next cell, executes another.
    top_level_code: CodeType | None

    def redefines(self, earlier: "Origin") -> bool:
        is_run_again = self.top_level_code and self.top_level_code is not earlier.top_level_code
        return self.file == earlier.file and bool(self.name == earlier.name or is_run_again)

    def __str__(self) -> str:
        return f"{self.name} in {self.module}"


def origin_of(target: Any) -> Origin:
    """Of a job that is being declared now."""
    frames = [*_callers()]
    is_local = "<" in getattr(target, "__qualname__", "<an instance>")
    if (is_local or inspect.ismethod(target)) and not inspect.isclass(target):
        # Several modules may each make a job of their own from one factory or one class.
        module = str(frames[0].f_globals.get("__name__"))
    else:
        module = target.__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    top_level = (
        frame.f_code
        for frame in frames
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == module
    )
    name = getattr(target, "__name__", type(target).__name__)
    return Origin(module, os.path.realpath(file) if file else module, name, next(top_level, None))


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if not str(frame.f_globals.get("__name__")).startswith("queuety."):
            yield frame
