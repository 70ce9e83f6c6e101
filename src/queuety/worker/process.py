"""A runner as an operating-system process: its pipes, its signals and its end."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from queuety.running import protocol, tickets
from queuety.running.interrupts import INTERRUPT_SIGNAL
from queuety.running.protocol import Order, Parser, Report
from queuety.worker.memory import Gauge
from queuety.worker.spawning import spawn_python
from queuety.worker.warden import kill_tree

_READ_SIZE = 1 << 16
_MOST_READS = 64  # at a time, so that a chatty runner cannot hold up the others' deadlines


class RunnerProcess:
    """Nothing here blocks, whatever the runner is doing."""

    def __init__(self) -> None:
        their_orders, self.orders = os.pipe()
        self.reports, their_reports = os.pipe()
        self._tickets, self._ticket_writer = tickets.ticket_pipe()
        theirs = (their_orders, their_reports, self._tickets)
        self._popen = spawn_python(
            ["-u", "-m", "queuety.running", *map(str, theirs)],
            pass_fds=theirs,
            stdin=subprocess.DEVNULL,
        )
        os.close(their_orders)
        os.close(their_reports)
        os.set_blocking(self.orders, False)
        os.set_blocking(self.reports, False)
        self.pid = self._popen.pid
        self.memory = Gauge(self.pid)
        self.unsent = bytearray()
        self.is_audible = True
        self.is_chatty = False  # whether its pipe may have filled up before it was last read
        self._open = {self.orders, self.reports, self._tickets, self._ticket_writer}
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
        self.is_chatty = False
        with suppress(BlockingIOError):
            for _ in range(_MOST_READS):
                chunk = os.read(self.reports, _READ_SIZE)
                self.is_audible = bool(chunk)
                self.is_chatty |= len(chunk) > _READ_SIZE * 3 // 4
                reports += self._parser.feed(chunk)
                if len(chunk) < _READ_SIZE:
                    break
        return reports

    def issue(self, numbers: range) -> None:
        tickets.issue(self._ticket_writer, numbers)

    def withdraw_tickets(self) -> Sequence[int]:
        return tickets.take(self._tickets, 2 * tickets.MAX_TICKETS)

    def interrupt(self) -> None:
        self._popen.send_signal(INTERRUPT_SIGNAL)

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
