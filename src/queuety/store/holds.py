"""The lines in which limited jobs wait, out of the claim index, until a review releases them.

A released job keeps its place until it is claimed. Whatever may have made room at a gate, or has
taken the first job from a hold, leaves a nudge, so that no held job is forgotten.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import func, select, update

from queuety.model.attempts import ClaimedJob
from queuety.model.changes import Change
from queuety.model.limits import home_of, stored_limits
from queuety.model.statuses import State
from queuety.model.tally import LimitedJob
from queuety.store import nudges
from queuety.store.sql import OneOf, Param
from queuety.store.tables import in_state, jobs, through
from queuety.store.transaction import Transaction

PAGE = 32  # the most jobs of one hold that are ready at a time

_MEMBERS = select(
    *(jobs.c[name] for name in LimitedJob.__struct_fields__[:-1]), in_state(State.READY)
)
_FRONT = through(
    "held",
    _MEMBERS.where(jobs.c.held_by >= Param("start"), jobs.c.held_by < Param("end"))
    .order_by(jobs.c.held_by, jobs.c.niceness, jobs.c.id)
    .limit(PAGE),
)
_LOCK = through(
    "PRIMARY",
    _MEMBERS.where(OneOf(jobs.c.id, "ids"), in_state(State.READY, State.HELD)).with_for_update(
        skip_locked=True
    ),
)
_NEWLY_READY = through(
    "PRIMARY",
    select(jobs.c.id, jobs.c.limits, jobs.c.queue).where(
        OneOf(jobs.c.id, "ids"), in_state(State.READY), jobs.c.limits.is_not(None)
    ),
)
_listed = update(jobs).where(OneOf(jobs.c.id, "ids"))
_HOLD = _listed.values(state=State.HELD.value, held_by=func.coalesce(Param("hold"), jobs.c.held_by))
_OCCUPY = _listed.values(held_by=Param("slot"))
_RELEASE = _listed.values(state=State.READY.value)


def fronts(tx: Transaction, prefix: str) -> list[LimitedJob]:
    """The first jobs of each hold whose name begins that way."""
    found: list[LimitedJob] = []
    start = prefix
    while True:
        page = tx.structs(
            LimitedJob, _FRONT, start=start, end=f"{prefix}g"
        )  # names are hexadecimal
        if len(page) < PAGE:
            return found + page
        # The last hold on the page may have been cut short, unless it had the page to itself.
        found += [job for job in page if job.held_by != page[-1].held_by] or page
        start = f"{found[-1].held_by}0"


def lock(tx: Transaction, members: Collection[LimitedJob]) -> list[LimitedJob]:
    """Those that are still in a hold and that nobody else has, as they are now."""
    return tx.structs(LimitedJob, _LOCK, ids=[job.id for job in members]) if members else []


def hold(tx: Transaction, by_hold: Mapping[str, list[int]] | Mapping[None, list[int]]) -> None:
    """Under None, they stay in the holds that they were released from."""
    tx.execute_many(_HOLD, ({"hold": it, "ids": ids} for it, ids in by_hold.items() if ids))


def release(tx: Transaction, ids: list[int]) -> None:
    if ids:
        tx.send(_RELEASE, ids=ids)
        tx.has_news = True


def occupy(tx: Transaction, claimed: Sequence[ClaimedJob]) -> None:
    """These limited jobs have left their holds and taken their slots."""
    by_slot: dict[str | None, list[int]] = defaultdict(list)
    for job in claimed:
        by_slot[stored_limits(job.limits).slot].append(job.id)
    tx.execute_many(_OCCUPY, ({"slot": it, "ids": ids} for it, ids in by_slot.items() if it))
    nudge_around(tx, ((job.limits, job.queue) for job in claimed))


def admit(tx: Transaction, ids: list[int]) -> None:
    """Of these jobs, move those that have just become ready and have limits to their holds."""
    by_home: dict[str, list[int]] = defaultdict(list)
    for job_id, limits, queue in tx.rows(_NEWLY_READY, ids=ids) if ids else ():
        if home := home_of(limits, queue):
            by_home[home].append(job_id)
    hold(tx, by_home)
    nudges.add_now(tx, by_home)


def nudge_around(tx: Transaction, movers: Iterable[tuple[bytes | None, str]]) -> None:
    """Have every hold reviewed that a job with these limits, in this queue, may affect."""
    homes_and_gates = (
        (home, *stored_limits(limits).gates)
        for limits, queue in set(movers)
        if (home := home_of(limits, queue))
    )
    nudges.add_now(tx, (name for names in homes_and_gates for name in names))


def free_limits(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    limited = [change for change in changes if change.job.limits or change.limits]
    nudge_around(tx, ((change.job.limits, change.job.queue) for change in limited))
    admit(tx, [change.job.id for change in limited if change.state is State.READY])
    return ()
