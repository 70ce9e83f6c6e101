"""Starting the supervisor's children, and keeping a warden over them."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from queuety.running.signals import STOP_SIGNALS
from queuety.worker import warden


def spawn_python(arguments: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a fresh interpreter in a process group of its own, with the stop signals blocked."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        # -P, or a project's own queue.py or random.py would stand in for the standard one.
        return subprocess.Popen([sys.executable, "-P", *arguments], process_group=0, **options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Warden:
    """The supervisor's handle on the warden process."""

    def __init__(self) -> None:
        self._runners: set[int] = set()
        self._process = self._spawn()

    def watch(self, pid: int) -> None:
        self._runners.add(pid)
        self._tell(f"+{pid}\n")

    def forget(self, pid: int) -> None:
        self._runners.discard(pid)
        self._tell(f"-{pid}\n")

    def replace_if_dead(self) -> None:
        if self._process.poll() is not None:
            self.close()
            self._process = self._spawn()
            self._tell("".join(f"+{pid}\n" for pid in self._runners))

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _spawn(self) -> subprocess.Popen[bytes]:
        return spawn_python([warden.__file__], stdin=subprocess.PIPE, bufsize=0)

    def _tell(self, lines: str) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # its replacement will be told
            self._process.stdin.write(lines.encode())
