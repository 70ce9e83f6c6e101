"""Telling from a caller's bytecode what it does with the builder that `dispatch` returns.

A finalizer cannot raise. But in `f.dispatch(1).on_queue("a")`, as a whole statement, nothing else
can ever refer to the builder, so its last call can store the job and raise any error. Whatever is
not recognized here is sent later, in the usual way.
"""

import dis
from bisect import bisect_left
from types import CodeType, FrameType

_MOST_CACHED = 4096

_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")

# By the offset of a call: the name that it calls, and how many methods are chained on to it.
_Calls = dict[int, tuple[object, int]]

# By id, since a code object is slow to hash. Each is held, so that its id is not used again.
_cache: dict[int, tuple[CodeType, _Calls]] = {}


def chained_calls(called: FrameType) -> int | None:
    """How many methods will be called on this function's result before it is thrown away.

    None if anything else may happen to that result.
    """
    if (caller := called.f_back) is None:
        return None
    code = caller.f_code
    if (entry := _cache.get(id(code))) is None:
        if len(_cache) >= _MOST_CACHED:
            _cache.clear()
        entry = _cache[id(code)] = code, _discarded_calls(code)
    name, count = entry[1].get(caller.f_lasti, (None, None))
    # Another name may be of C code that keeps the result, as in `jobs.extend(map(...))`.
    return count if name == called.f_code.co_name else None


def is_in_a_call(frame: FrameType) -> bool:
    """So an attribute is being looked up by a function such as `hasattr`, and not with a dot."""
    return "CALL" in dis.opname[frame.f_code.co_code[frame.f_lasti]]


def _discarded_calls(code: CodeType) -> _Calls:
    steps = [it for it in dis.get_instructions(code) if it.opname not in ("EXTENDED_ARG", "NOP")]
    found: _Calls = {}
    counts: dict[int, int] = {}  # by the position of the step that loads what is called
    for call, load in reversed(_calls(steps)):
        following = steps[call + 1]
        if following.opname == "POP_TOP":
            counts[load] = 0
        elif following.opname in _ATTRIBUTE_LOADS and call + 1 in counts:
            counts[load] = counts[call + 1] + 1
        else:
            continue
        # During a call, a frame's offset may be anywhere in the cache that follows the instruction.
        for offset in range(steps[call].offset, following.offset, 2):
            found[offset] = steps[load].argval, counts[load]
    return found


def _calls(steps: list[dis.Instruction]) -> list[tuple[int, int]]:
    """The position of each call, and of the step that loaded what it calls."""
    offsets = [it.offset for it in steps]
    calls = []
    depth = 0  # of the stack
    depth_at: dict[int, int] = {}  # where a jump lands
    last_load: dict[int, int] = {}  # by the depth that it left
    for at, it in enumerate(steps):
        depth = depth_at.get(at, depth)
        if it.opcode in dis.hasjrel:
            target = bisect_left(offsets, it.argval)
            depth_at[target] = depth + dis.stack_effect(it.opcode, it.arg, jump=True)
        depth += dis.stack_effect(it.opcode, it.arg, jump=False)
        if it.opname.startswith("LOAD_"):
            last_load[depth] = at
        elif it.opname in _CALLS:
            # What is called takes two slots, the lower of which now has the result.
            calls.append((at, max(last_load.get(depth, 0), last_load.get(depth + 1, 0))))
    return calls
