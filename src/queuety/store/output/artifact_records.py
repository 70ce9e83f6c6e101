"""Finding a job's or a run's artifacts."""

from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import select

from queuety.model import validators
from queuety.model.errors import NotFound
from queuety.model.output.owners import OutputOwner
from queuety.model.output.records import Artifact
from queuety.model.times import from_stored
from queuety.store.db.transaction import Transaction
from queuety.store.output import artifact_parts, scopes
from queuety.store.sql.expressions import Param
from queuety.store.sql.tables import artifacts, force_index


class _Row(Struct, array_like=True, gc=False):
    id: int
    job_id: int
    run_id: int | None
    name: str
    size: int
    content_type: str
    created_at: int

    def record(self) -> Artifact:
        return Artifact(self.name, self.size, self.content_type, from_stored(self.created_at))


class OpenedArtifact(NamedTuple):
    id: int
    record: Artifact
    first_part: bytes


_row = artifacts.c
_saved = select(*(_row[it] for it in _Row.__struct_fields__)).where(
    _row.output_id == Param("output_id"), _row.remove_at.is_(None)
)
_ALL = force_index("output", _saved, artifacts)
_NAMED = _ALL.where(_row.name == Param("name"))
_OF_JOB = force_index("job", _saved.where(_row.job_id == Param("job_id")), artifacts)


def listed(tx: Transaction, owner: OutputOwner) -> list[Artifact]:
    """By name."""
    return [row.record() for _, row in sorted(_newest(tx, owner).items())]


def opened(tx: Transaction, owner: OutputOwner, name: str) -> OpenedArtifact:
    if row := _newest(tx, owner, name).get(name):
        return OpenedArtifact(row.id, row.record(), artifact_parts.read(tx, row.id, 0))
    names = sorted(_newest(tx, owner))[:20]
    hint = validators.suggestion(name, names) if names else "it has saved none"
    raise NotFound(f"{owner} has no artifact {name!r}; {hint}")


def _newest(tx: Transaction, owner: OutputOwner, name: str | None = None) -> dict[str, _Row]:
    """Each run of a family may have one of the same name."""
    if not (scope := scopes.of_one(tx, owner)).head:
        return {}
    statement = _NAMED if name else _OF_JOB if scope.job_id else _ALL
    wanted = {"output_id": scope.head.output_id, "job_id": scope.job_id, "name": name}
    rows = sorted(tx.structs(_Row, statement, **wanted), key=lambda it: it.created_at)
    return {it.name: it for it in rows if scope.includes(it.job_id, it.run_id)}
