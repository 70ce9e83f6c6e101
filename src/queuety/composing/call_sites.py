"""Telling from a caller's bytecode what it does with the value that a call returns."""

import dis
import inspect
from enum import Enum, auto
from types import FrameType

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Use(Enum):
    DISCARDED = auto()  # the call ends a statement, or is assigned to `_`
    CHAINED = auto()  # a method is called on the value
    COLLECTED = auto()  # by a comprehension
    KEPT = auto()  # or anything else


_USES = {
    "POP_TOP": Use.DISCARDED,
    "PRINT_EXPR": Use.DISCARDED,  # at a prompt, or at the end of a notebook's cell
    "LOAD_ATTR": Use.CHAINED,
    "LOAD_METHOD": Use.CHAINED,
    "LIST_APPEND": Use.COLLECTED,
}
_PRINT = ("CALL_INTRINSIC_1", 1)  # PRINT_EXPR, from Python 3.12


def use_of_result(caller: FrameType) -> Use:
    """For the call that this frame is making. A value that it returns is followed outward."""
    name, argument = following = _next_instruction(caller)
    if name == "RETURN_VALUE" and caller.f_back and not caller.f_code.co_flags & _RESUMABLE:
        return use_of_result(caller.f_back)
    if name in ("STORE_FAST", "STORE_NAME"):
        names = caller.f_code.co_varnames if name == "STORE_FAST" else caller.f_code.co_names
        return Use.DISCARDED if names[argument : argument + 1] == ("_",) else Use.KEPT
    return Use.DISCARDED if following == _PRINT else _USES.get(name, Use.KEPT)


def _next_instruction(frame: FrameType) -> tuple[str, int]:
    code, offset, high = frame.f_code.co_code, frame.f_lasti, 0
    while (offset := offset + 2) < len(code):
        name, argument = dis.opname[code[offset]], high | code[offset + 1]
        high = argument << 8 if name == "EXTENDED_ARG" else 0
        if name == "JUMP_FORWARD":  # out of a conditional expression
            offset += 2 * argument
        elif name not in ("CACHE", "NOP", "EXTENDED_ARG"):
            return name, argument
    return "", 0
