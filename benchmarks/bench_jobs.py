"""The jobs that the benchmark runs."""

from dataclasses import dataclass

from queuety import Job


@dataclass
class NoOp(Job):
    number: int

    def handle(self) -> None:
        pass
