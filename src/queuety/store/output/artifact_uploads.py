"""Saving an artifact, in a transaction for each part so that nobody else waits long.

Until the last one, its row has a claim, which hides it, and a time at which it is removed unless
another part has come. Each transaction is safe to repeat.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from time import monotonic, sleep
from typing import Any

from sqlalchemy import func, insert, null, select, update

from queuety.model.errors import ClaimLost, DatabaseError, PayloadError
from queuety.model.output.new_artifacts import MOST_ARTIFACTS, PART_BYTES, NewArtifact
from queuety.model.times import SECOND
from queuety.store.db.database import Database
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.jobs import locks
from queuety.store.output import artifact_parts, output_rows, removal
from queuety.store.output.output_rows import LockedOutput
from queuety.store.sql.expressions import OneOf, Param, now
from queuety.store.sql.tables import artifacts, force_index, jobs

_LONGEST_PAUSE = 3600 * SECOND  # between two parts
_KEPT_FOR_READERS = 300 * SECOND  # once it is replaced
_LONGEST_REST = 0.01
_RETRY_SECONDS = 0.2

_row = artifacts.c
_GIVEN = ("output_id", "job_id", "run_id", "claim", "name", "content_type")
_is_it = _row.id == Param("id")

_CLAIM = select(jobs.c.claim).where(jobs.c.id == Param("id"))
_ADD = insert(artifacts).values(
    {it: Param(it) for it in _GIVEN}
    | {"size": 0, "created_at": now, "remove_at": now + _LONGEST_PAUSE}
)
_OF_JOB = force_index(
    "job",
    select(_row.id, _row.claim, _row.name).where(
        _row.job_id == Param("job_id"),
        _row.output_id == Param("output_id"),
        _row.claim.is_not(None) | _row.remove_at.is_(None),
    ),
    artifacts,
)
_GROW = update(artifacts).where(_is_it).values(size=Param("size"), remove_at=now + _LONGEST_PAUSE)
_SIZE = select(_row.size).where(_is_it, _row.remove_at > 0).with_for_update()
_NAMESAKES = force_index(
    "output",
    select(_row.id, _row.size).where(
        _row.output_id == Param("output_id"),
        _row.name == Param("name"),
        func.coalesce(_row.run_id, 0) == Param("run_id"),
        _row.remove_at.is_(None),
        _row.id != Param("id"),
    ),
    artifacts,
)
_REPLACE = update(artifacts).where(OneOf(_row.id, "ids")).values(remove_at=now + _KEPT_FOR_READERS)
_PUBLISH = update(artifacts).where(_is_it).values(claim=null(), remove_at=null(), created_at=now)
_ABANDON = update(artifacts).where(_is_it, _row.claim.is_not(None)).values(remove_at=0)


def save(
    database: Database,
    new: NewArtifact,
    parts: Iterator[bytes],
    connection: object,
    must_join: bool,
) -> None:
    """`connection` is in the job's transaction, if it has one that no framework knows of."""
    if connection is None:
        connection = database.borrowed_connection()
    # In that transaction, its locks would hold up workers until the commit. But on SQLite nobody
    # else can write meanwhile, and a test's own transaction may have the job itself.
    can_be_apart = connection is not None and not (must_join or database.engine.file)
    if can_be_apart and database.write_apart(_is_claimed, new):
        connection = None

    def write(work: Callable[..., Any], *args: object) -> Any:
        if connection is None:
            return _write_patiently(database, work, *args)
        return database.write_on(connection, work, *args)

    first = next(parts, b"")
    if (second := next(parts, None)) is None:
        write(_save_whole, new, first)
        return
    artifact_id = write(lambda tx: _begin(tx, new, _lock_output(tx, new)))
    try:
        for number, part in enumerate(chain([first, second], parts)):
            began = monotonic()
            write(_add_part, artifact_id, number, part)
            if database.engine.file:  # or nobody else would get its lock
                sleep(min(monotonic() - began, _LONGEST_REST))
        write(lambda tx: _publish(tx, new, _lock_output(tx, new), artifact_id))
    except BaseException:
        with suppress(DatabaseError):  # then it is removed when its time has come
            has_more = write(_abandon, artifact_id)
            while has_more:
                has_more = write(_remove_page)
        raise


def _write_patiently(database: Database, work: Callable[..., Any], *args: object) -> Any:
    """So that a restart of the server does not cost the job all its work."""
    deadline = monotonic() + database.engine.timeout
    while True:
        try:
            return database.write_apart(work, *args)
        except DatabaseError as error:
            if error.is_refusal or not error.is_temporary or monotonic() > deadline:
                raise
        sleep(_RETRY_SECONDS)


def _is_claimed(tx: Transaction, new: NewArtifact) -> bool:
    return bool(tx.scalar(_CLAIM, id=new.job_id) == new.claim)


def _save_whole(tx: Transaction, new: NewArtifact, data: bytes) -> None:
    output = _lock_output(tx, new)
    _add_part(tx, artifact_id := _begin(tx, new, output), 0, data)
    _publish(tx, new, output, artifact_id)


def _begin(tx: Transaction, new: NewArtifact, output: LockedOutput) -> int:
    place = {"output_id": output.stream.id, "job_id": new.job_id}
    others = tx.rows(_OF_JOB, **place)
    removal.expire(tx, [it for it, claim, _ in others if claim not in (None, new.claim)])
    if len({name for _, claim, name in others if claim is None} | {new.name}) > MOST_ARTIFACTS:
        raise PayloadError(
            f"the artifact {new.name} was refused, since a job may save {MOST_ARTIFACTS:,}"
        )
    output_rows.save(tx, [output])
    about = {"name": new.name, "content_type": new.content_type}
    return tx.add(_ADD, run_id=output.run_id, claim=new.claim, **place, **about)


def _add_part(tx: Transaction, artifact_id: int, number: int, data: bytes) -> None:
    if (size := tx.scalar(_SIZE, id=artifact_id)) is None:
        raise DatabaseError("the unfinished artifact was removed, as its job seemed to have died")
    if size == number * PART_BYTES:
        tx.send(_GROW, id=artifact_id, size=size + len(data))
        artifact_parts.add(tx, artifact_id, number, data)


def _publish(tx: Transaction, new: NewArtifact, output: LockedOutput, artifact_id: int) -> None:
    place = {"output_id": output.stream.id, "run_id": output.run_id or 0, "name": new.name}
    old = tx.rows(_NAMESAKES, id=artifact_id, **place)
    if large := [it for it, size in old if size > PART_BYTES]:
        tx.send(_REPLACE, ids=large)
    tx.send(_PUBLISH, id=artifact_id)
    if small := [it for it, size in old if size <= PART_BYTES]:  # which readers have read whole
        removal.expire(tx, small)
        _remove_page(tx)


def _abandon(tx: Transaction, artifact_id: int) -> bool:
    tx.send(_ABANDON, id=artifact_id)
    return _remove_page(tx)


def _remove_page(tx: Transaction) -> bool:
    return not tx.is_borrowed and removal.remove_page(tx)


def _lock_output(tx: Transaction, new: NewArtifact) -> LockedOutput:
    claimed = [it for it in locks.lock_jobs(tx, [new.job_id]) if it.claim == new.claim]
    if not claimed or claimed[0].stop_as:
        raise ClaimLost(f"job {new.job_id} is being stopped, or another worker has it")
    if not (output := output_rows.lock(tx, claimed).get(new.job_id)):
        raise Busy
    return output
