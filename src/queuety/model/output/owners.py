"""Whose stream and artifacts are meant: a job's, or a workflow run's."""

from typing import Literal, NamedTuple

from queuety.model.errors import JobNotFound, NotFound


class OutputOwner(NamedTuple):
    kind: Literal["job", "run"]
    id: int

    @property
    def stored_id(self) -> int:
        """Jobs and runs are numbered separately, and share one column."""
        return self.id if self.kind == "job" else -self.id

    def not_found(self) -> NotFound:
        is_job = self.kind == "job"
        return JobNotFound(self.id) if is_job else NotFound(f"there is no workflow run {self.id}")

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"
