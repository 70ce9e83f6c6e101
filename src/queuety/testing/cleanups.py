"""Calling something when the running test ends, under unittest or pytest."""

import sys
import threading
import unittest
from collections.abc import Callable
from contextlib import ExitStack
from traceback import walk_stack

of_pytest: list[ExitStack] = []  # for its running test


def at_end_of_test(call: Callable[[], object]) -> bool:
    """False if no test is running."""
    top = sys._current_frames()[threading.main_thread().ident or 0]
    for frame, _ in walk_stack(top):
        if frame.f_code is unittest.TestCase.run.__code__:
            frame.f_locals["self"].addCleanup(call)
            return True
    for cleanups in of_pytest[-1:]:
        cleanups.callback(call)
    return bool(of_pytest)
