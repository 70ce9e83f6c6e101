"""The jobs of each sequence. A job is a member from its dispatch until it no longer holds any up.

Members go by their places, and the first is the *head*. Joining and leaving lock nothing but the
job, so a dispatch waits for nobody. `sequence_order` makes sure that only a head starts.
"""

from collections.abc import Collection, Mapping

from msgspec import Struct
from sqlalchemy import func, select, update

from queuety.model.flow.rules import BEHIND_IN_SEQUENCE, flow_of
from queuety.model.jobs.states import OPEN, State
from queuety.model.options import why_unreadable
from queuety.store.db.transaction import Transaction
from queuety.store.flow.side_tables import SideTable
from queuety.store.limits import rechecks
from queuety.store.sql.expressions import Given, OneOf, Param, as_given, greatest, hot
from queuety.store.sql.tables import dependencies, force_index, job_columns, jobs, sequence_jobs

MEMBERS = SideTable(sequence_jobs, job_id=int, sequence_id=str, place=int)

_STALE_AT_ONCE = 1000


class Member(Struct, array_like=True, gc=False):
    id: int
    state: State = State.DELETED
    wait_list: str | None = None
    queue: str = ""
    limits: bytes | None = None
    options: bytes | None = None

    @property
    def is_blocked(self) -> bool:
        return self.state is State.BLOCKED and self.wait_list == BEHIND_IN_SEQUENCE

    def is_stale_in(self, sequence_id: str) -> bool:
        if self.state not in OPEN:
            return True
        if (flow := flow_of(self.options)) is None:
            return not why_unreadable(self.options, None)  # a newer worker will run it
        return not flow.holds_its_place(self.state) or flow.sequence_id != sequence_id


_row, _sequences = sequence_jobs.c, Given(sequence_id=str)
_in_order = force_index(
    "order", select(_row.job_id).order_by(_row.sequence_id, _row.place, _row.job_id), sequence_jobs
)
_head = _in_order.where(_row.sequence_id == _sequences.c.sequence_id).limit(1)

_HEADS = hot(select(_sequences.c.sequence_id, _head.correlate(_sequences).scalar_subquery()))
_FIRST = _in_order.where(_row.sequence_id == Param("sequence_id")).limit(Param("limit"))
_SIZE = select(func.count()).select_from(_FIRST.subquery())
_JOBS = hot(select(*job_columns(Member.__struct_fields__)).where(OneOf(jobs.c.id, "ids")))
_NEXT_SEQUENCES = force_index(
    "order",
    select(_row.sequence_id)
    .where(_row.sequence_id > Param("after"))
    .order_by(_row.sequence_id)
    .limit(Param("limit")),
    sequence_jobs,
)
_NEWEST_JOB = select(greatest(jobs.c.id))
_PARENTS = select(dependencies.c.parent_id).where(OneOf(dependencies.c.parent_id, "ids"))
_SEQUENCES = hot(select(_row.job_id, _row.sequence_id).where(OneOf(_row.job_id, "ids")))
_KEEP_FIRST = hot(update(sequence_jobs).where(OneOf(_row.job_id, "ids")).values(place=0))


def join(tx: Transaction, sequence_ids: Mapping[int, str]) -> None:
    """In the order of the jobs' ids. The odd places between are for `join_at_the_back`."""
    MEMBERS.put(tx, [(job_id, it, 2 * job_id) for job_id, it in sequence_ids.items()])


def join_at_the_back(tx: Transaction, sequence_ids: Mapping[int, str]) -> None:
    """A job that others depend on gets its old place. Behind them, it would wait for ever."""
    if sequence_ids:
        parents = tx.ask(_PARENTS, ids=list(sequence_ids))
        back = 2 * tx.scalar(_NEWEST_JOB) + 1
        places = {job_id: 2 * job_id for (job_id,) in parents()}
        MEMBERS.put(tx, [(it, name, places.get(it, back)) for it, name in sequence_ids.items()])
        rechecks.add_now(tx, sequence_ids.values())  # in case it was still a stale head


def leave(tx: Transaction, sequence_ids: Mapping[int, str]) -> None:
    MEMBERS.remove(tx, sequence_ids)
    rechecks.add_now(tx, sequence_ids.values())


def keep_first(tx: Transaction, ids: list[int]) -> None:
    """For heads that are claimed. A job with a lower id may yet be committed."""
    if ids:
        tx.send(_KEEP_FIRST, ids=ids)


def sequences_of(tx: Transaction, ids: Collection[int]) -> dict[int, str]:
    """For those of these jobs that are members."""
    return dict(tx.rows(_SEQUENCES, ids=list(ids))) if ids else {}


def head_ids(tx: Transaction, sequence_ids: Collection[str]) -> dict[str, int]:
    """Of those that have any member."""
    rows = tx.rows(_HEADS, given=as_given([(it,) for it in sequence_ids])) if sequence_ids else []
    return {sequence_id: job_id for sequence_id, job_id in rows if job_id is not None}


def read(tx: Transaction, ids: Collection[int]) -> dict[int, Member]:
    found = tx.structs(Member, _JOBS, ids=list(ids)) if ids else []
    return {job_id: Member(job_id) for job_id in ids} | {job.id: job for job in found}


def heads(tx: Transaction, sequence_ids: Collection[str]) -> dict[str, Member]:
    members = read(tx, (ids := head_ids(tx, sequence_ids)).values())
    return {sequence_id: members[job_id] for sequence_id, job_id in ids.items()}


def sizes(tx: Transaction, sequence_ids: Collection[str], most: int) -> dict[str, int]:
    asked = {it: tx.ask(_SIZE, sequence_id=it, limit=most) for it in sequence_ids}
    return {it: answer()[0][0] for it, answer in asked.items()}


def remove_stale(tx: Transaction, sequence_ids: Collection[str]) -> None:
    """From among the first members of these."""
    most = _STALE_AT_ONCE // len(sequence_ids) + 1
    asked = {it: tx.ask(_FIRST, sequence_id=it, limit=most) for it in sequence_ids}
    by_sequence = {it: [job_id for (job_id,) in answer()] for it, answer in asked.items()}
    members = read(tx, [job_id for ids in by_sequence.values() for job_id in ids])
    stale = [it for name, ids in by_sequence.items() for it in ids if members[it].is_stale_in(name)]
    MEMBERS.remove(tx, MEMBERS.lock(tx, stale))


def next_sequences(tx: Transaction, after: str, most: int) -> list[str]:
    """The sequence ids of the next members, in order."""
    return [*dict.fromkeys(tx.column(_NEXT_SEQUENCES, after=after, limit=most))]
