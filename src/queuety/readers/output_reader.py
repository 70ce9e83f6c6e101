"""What a job's handle and a workflow's run both offer for reading output."""

from collections.abc import AsyncIterator, Callable, Iterator

from queuety.model.output.owners import OutputOwner
from queuety.model.output.records import Artifact, Chunk
from queuety.readers import artifacts
from queuety.readers.artifacts import ArtifactFile
from queuety.readers.streams import StreamReader
from queuety.store.db.database import Database
from queuety.store.output import artifact_records


class OutputReader:
    def __init__(self, open_database: Callable[[], Database], owner: OutputOwner) -> None:
        self._open, self._owner = open_database, owner

    def stream(self, after: object, timeout: object) -> Iterator[Chunk]:
        return StreamReader(self._owner, after, timeout).follow(self._open())

    def stream_async(self, after: object, timeout: object) -> AsyncIterator[Chunk]:
        return StreamReader(self._owner, after, timeout).follow_async(self._open)

    def artifacts(self) -> list[Artifact]:
        return self._open().read(artifact_records.listed, self._owner)

    def open_artifact(self, name: str) -> ArtifactFile:
        return artifacts.open_artifact(self._open(), self._owner, name)

    def read_artifact_async(self, name: str) -> AsyncIterator[bytes]:
        return artifacts.read_async(lambda: self.open_artifact(name))
