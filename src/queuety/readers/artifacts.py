"""Reading an artifact, with one part in memory at a time."""

import io
from collections.abc import AsyncIterator, Callable
from typing import Any

from queuety.model import validators
from queuety.model.output.new_artifacts import PART_BYTES
from queuety.model.output.owners import OutputOwner
from queuety.model.output.records import Artifact
from queuety.model.stored_json import unreadable
from queuety.store.db.database import Database
from queuety.store.output import artifact_parts, artifact_records
from queuety.submit.async_dispatch import offload


class ArtifactFile(io.BufferedReader):
    """A binary file that can be read, and can seek. `artifact` has its size and content type."""

    artifact: Artifact


def open_artifact(database: Database, owner: OutputOwner, name: object) -> ArtifactFile:
    name = validators.checked("an artifact's name", validators.name, name)
    found = database.read(artifact_records.opened, owner, name)
    file = ArtifactFile(_Parts(database, found), PART_BYTES)
    file.artifact = found.record
    return file


async def read_async(open_file: Callable[[], ArtifactFile]) -> AsyncIterator[bytes]:
    with await offload(open_file, writes=False) as file:
        while part := await offload(lambda: file.read(PART_BYTES), writes=False):
            yield part


class _Parts(io.RawIOBase):
    def __init__(self, database: Database, found: artifact_records.OpenedArtifact) -> None:
        self.name = found.record.name
        self._database, self._id, self._size = database, found.id, found.record.size
        self._number, self._part = 0, found.first_part
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        start = {io.SEEK_SET: 0, io.SEEK_CUR: self._at, io.SEEK_END: self._size}[whence]
        if start + offset < 0:
            raise OSError("cannot seek to before the start of the artifact")
        self._at = start + offset
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        number, start = divmod(self._at, PART_BYTES)
        if number != self._number:
            self._part = self._database.read(artifact_parts.read, self._id, number)
            self._number = number
        if len(self._part) != min(PART_BYTES, self._size - number * PART_BYTES):
            raise unreadable("the artifact", f"its part {number} has the wrong size")
        data = memoryview(self._part)[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
