"""A runner's end of its three pipes."""

import os
import threading
from collections.abc import Iterator

from queuety.running import protocol, tickets
from queuety.running.protocol import Message, Order, Parser


class SupervisorLink:
    def __init__(self, orders: int, reports: int, ticket_pipe: int) -> None:
        for pipe in (orders, reports, ticket_pipe):
            os.set_inheritable(pipe, False)
        self._orders = orders
        self._reports = reports
        self._tickets = ticket_pipe
        self._ticket = 0  # the last one taken
        self._unsent = bytearray()
        self._lock = threading.Lock()  # a job's threads may report progress
        self.forked = False
        os.register_at_fork(after_in_child=self._note_fork)

    def orders(self) -> Iterator[Order]:
        """Until the supervisor closes the pipe, or dies."""
        parser = Parser[Order](Order)
        while chunk := os.read(self._orders, 1 << 18):
            yield from parser.feed(chunk)

    def has_ticket(self, ticket: int) -> bool:
        """Whether that job is ours to start. If it was taken back, we may draw a later ticket."""
        if self._ticket < ticket:
            self._ticket = tickets.take_one(self._tickets) or self._ticket
        return self._ticket == ticket

    def send(self, *reports: Message) -> None:
        if self.forked:
            return
        with self._lock:
            unsent = self._unsent
            unsent += protocol.encode_lines(reports)
            try:
                while unsent:
                    del unsent[: os.write(self._reports, unsent)]
            except BrokenPipeError:
                os._exit(1)  # the supervisor is dead, and its jobs will be recovered

    def _note_fork(self) -> None:
        self.forked = True
