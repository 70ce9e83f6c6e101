"""The supervisor's children as operating-system processes: runners, and the orphan killer."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from queuety.runner import pipes, protocol
from queuety.runner.interrupts import INTERRUPT_SIGNAL
from queuety.runner.protocol import Order, Parser, Report
from queuety.runner.stack_dumps import DUMP_SIGNAL, stack_in
from queuety.runner.stop_signals import STOP_SIGNALS
from queuety.supervisor.processes import orphan_killer
from queuety.supervisor.processes.memory import MemoryGauge
from queuety.supervisor.processes.orphan_killer import kill_tree

_READ_SIZE = 1 << 16
_MOST_READS = 64  # at a time, so that one busy runner cannot delay the others' deadlines


class RunnerProcess:
    """Nothing here blocks, whatever the runner is doing."""

    def __init__(self) -> None:
        their_orders, self.orders = os.pipe()
        self.reports, their_reports = os.pipe()
        self._tickets, self._ticket_writer = pipes.ticket_pipe()
        self._stacks, their_stacks = os.pipe()
        os.set_blocking(self._stacks, False)
        os.set_blocking(their_stacks, False)
        theirs = (their_orders, their_reports, self._tickets, their_stacks)
        self._popen = spawn_python(
            ["-u", "-m", "queuety.runner", *map(str, theirs)],
            pass_fds=theirs,
            stdin=subprocess.DEVNULL,
        )
        os.close(their_orders)
        os.close(their_reports)
        os.close(their_stacks)
        os.set_blocking(self.orders, False)
        os.set_blocking(self.reports, False)
        self.pid = self._popen.pid
        self.memory = MemoryGauge(self.pid)
        self.unsent = bytearray()
        self.has_open_pipe = True
        self.filled_its_pipe = False  # whether its pipe may have filled up before it was last read
        self._open = {self.orders, self.reports, self._tickets, self._ticket_writer, self._stacks}
        self._parser = Parser[Report](Report)

    def send(self, order: Order) -> None:
        self.unsent += protocol.encode_lines([order])
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: os.write(self.orders, self.unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self.unsent.clear()  # it is dead, which will be noticed

    def receive(self) -> list[Report]:
        reports: list[Report] = []
        self.filled_its_pipe = False
        with suppress(BlockingIOError):
            for _ in range(_MOST_READS):
                chunk = os.read(self.reports, _READ_SIZE)
                self.has_open_pipe = bool(chunk)
                self.filled_its_pipe |= len(chunk) > _READ_SIZE * 3 // 4
                reports += self._parser.feed(chunk)
                if len(chunk) < _READ_SIZE:
                    break
        return reports

    def issue(self, numbers: range) -> None:
        pipes.issue_tickets(self._ticket_writer, numbers)

    def withdraw_tickets(self) -> Sequence[int]:
        return pipes.take_tickets(self._tickets, 2 * pipes.MAX_TICKETS)

    def interrupt(self) -> None:
        self._popen.send_signal(INTERRUPT_SIGNAL)

    def ask_for_stack(self) -> None:
        self._popen.send_signal(DUMP_SIGNAL)

    def last_stack(self, *, of_a_crash: bool) -> str | None:
        """Once it has ended, and only once."""
        with suppress(BlockingIOError):
            return stack_in(os.read(self._stacks, _READ_SIZE), of_a_crash=of_a_crash)
        return None

    def dismiss(self) -> None:
        """Let the runner exit by itself, running the app's exit handlers."""
        self.unsent.clear()
        self._close(self.orders)

    def kill(self) -> None:
        kill_tree(self.pid)

    def ending(self) -> str | None:
        """How the process ended, or None while it lives."""
        code = self._popen.poll()
        if code is None:
            return None
        if code >= 0:
            return f"exited with code {code}"
        names = {each.value: each.name for each in signal.Signals}
        return f"was killed by {names.get(-code, 'a signal')} (signal {-code})"

    def close(self) -> None:
        for pipe in list(self._open):
            self._close(pipe)

    def _close(self, pipe: int) -> None:
        self._open.remove(pipe)
        os.close(pipe)


def spawn_python(arguments: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a fresh interpreter in a process group of its own, with the stop signals blocked."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        # -P, or a project's own queue.py or random.py would stand in for the standard one.
        return subprocess.Popen([sys.executable, "-P", *arguments], process_group=0, **options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class OrphanKiller:
    """The supervisor's end of the process in `orphan_killer`."""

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
        return spawn_python([orphan_killer.__file__], stdin=subprocess.PIPE, bufsize=0)

    def _tell(self, lines: str) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # its replacement will be told
            self._process.stdin.write(lines.encode())
