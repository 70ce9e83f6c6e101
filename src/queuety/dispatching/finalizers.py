"""What code that runs in a finalizer needs to know, and how it passes on an interrupt."""

import gc
import sys
from collections import OrderedDict
from types import FrameType
from typing import Any, NoReturn

# The collector calls `move_to_end(phase, info)`, so the latest phase is last. A callback written
# in Python would be where a Ctrl-C during a collection is raised, and the collector ignores that.
_phases = OrderedDict.fromkeys(["start", "stop"])


def watch_the_collector() -> None:
    note_phase: Any = _phases.move_to_end
    if note_phase not in gc.callbacks:
        gc.callbacks.append(note_phase)


def is_collecting() -> bool:
    """Whether the garbage collector is running, and so may have interrupted any code."""
    return next(reversed(_phases)) == "start"


def raise_in(frame: FrameType, interrupt: BaseException) -> None:
    """Raise at the frame's next instruction, since Python ignores what a finalizer raises.

    Python stops tracing as soon as a trace function has raised.
    """

    def trace(frame: FrameType, event: str, argument: object) -> NoReturn:
        raise interrupt

    frame.f_trace, frame.f_trace_opcodes = trace, True
    sys.settrace(lambda frame, event, argument: None)
