"""An artifact as a download. A job chose its name and its bytes, so a browser must not run it."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from queuety.model.output.new_artifacts import PART_BYTES
from queuety.model.output.owners import OutputOwner
from queuety.readers.artifacts import ArtifactFile, open_artifact
from queuety.store.db.database import Database


class Download(NamedTuple):
    headers: dict[str, str]
    parts: Iterator[bytes]  # each is read from the database when it is asked for


def of_artifact(database: Database, owner: OutputOwner, name: str, *, has_body: bool) -> Download:
    file = open_artifact(database, owner, name)
    headers = {
        "content-type": "application/octet-stream",
        "content-length": str(file.artifact.size),
        "content-disposition": _disposition(name),
        "content-security-policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
    }
    return Download(headers, _parts(file) if has_body else iter(()))


def _parts(file: ArtifactFile) -> Iterator[bytes]:
    with file:
        while part := file.read(PART_BYTES):
            yield part


def _disposition(name: str) -> str:
    """As in RFC 6266, with a name that is neither a path nor hidden on any system."""
    name = re.sub(r'[/\\:*?"<>|]', "_", name).strip(". ") or "artifact"
    plain = re.sub(r"[^\w. -]", "_", name, flags=re.ASCII)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
