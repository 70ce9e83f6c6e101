"""Where a job was when its process crashed, or got stuck in C code.

No Python code can run then, but `faulthandler` can still write the stack to a pipe.
"""

import faulthandler
import os
import re
import signal
import sysconfig
import traceback
from itertools import dropwhile
from pathlib import Path

from queuety.model.jobs.faults import MAX_TRACEBACK
from queuety.model.text import storable

DUMP_SIGNAL = signal.SIGWINCH  # which does no harm if the app has taken it over

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_CRASH, _DUMP = "Fatal Python error", "Stack (most recent call first)"


def dump_stacks_to(pipe: int) -> None:
    os.set_inheritable(pipe, False)
    faulthandler.register(DUMP_SIGNAL, pipe, all_threads=False)
    if not faulthandler.is_enabled():  # or someone wants crashes on standard error
        faulthandler.enable(pipe, all_threads=False)
        os.register_at_fork(after_in_child=faulthandler.disable)


def stack_in(dumped: bytes, *, of_a_crash: bool) -> str | None:
    """In the form of a traceback that lacks its last line."""
    text = dumped.decode(errors="replace")
    dump = (text.partition(_CRASH)[2] if of_a_crash else text).rpartition(_DUMP)[2]
    found = [(file, int(line), name, None) for file, line, name in reversed(_FRAME.findall(dump))]
    if not (frames := list(dropwhile(lambda it: _only_leads_to_the_job(it[0]), found))):
        return None
    lines = "".join(traceback.StackSummary.from_list(frames).format())
    return storable(f"Traceback (most recent call last):\n{lines}", MAX_TRACEBACK)


def _only_leads_to_the_job(file: str) -> bool:
    is_standard = file.startswith(("<frozen", sysconfig.get_path("stdlib")))
    is_ours = Path(file).is_relative_to(Path(__file__).parents[1])
    return is_ours or (is_standard and "-packages" not in file)
