"""The supervisor's one transaction: settle what has finished, and claim what is next."""

import math
from collections.abc import Sequence

from msgspec import Struct, field

from queuety.model.attempts import Claim, Outcome
from queuety.model.changes import Change
from queuety.running.protocol import Manifest
from queuety.store import claims, settlement
from queuety.store.transaction import Transaction
from queuety.store.workers import Worker
from queuety.worker.planning import Delivery, Opening, plan


class Request(Struct):
    outcomes: list[Outcome]
    progress: dict[Claim, bytes]
    hook_takers: dict[int, int]  # a job's id, and the runner that holds its exception
    openings: list[Opening]
    limit: int  # how many candidates to consider
    durations: dict[str, float]
    manifest: Manifest
    known: frozenset[str]  # the handlers that the runners have
    audit: bool  # whether to read back the worker's claims
    survey: bool  # whether to find out if its queues have any work left


class Reply(Struct):
    changes: list[Change]
    deferred: list[Outcome]
    unsaved_progress: dict[Claim, bytes]
    hooks: list[Delivery] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    may_have_more: bool = False
    next_due: float = math.inf  # seconds from now
    claims: dict[Claim, bool] | None = None  # as they were before this claimed any more
    has_work: bool = True


def exchange(tx: Transaction, worker: Worker, request: Request) -> Reply:
    unsaved_progress = settlement.save_progress(tx, request.progress)
    reply = Reply(*settlement.settle(tx, request.outcomes), unsaved_progress)
    if request.audit:
        reply.claims = claims.held_by(tx, worker.id)
    if request.hook_takers:
        reply.hooks = _claim_hooks(tx, worker, reply.changes, request.hook_takers)
    if request.openings:
        reply.next_due = claims.promote_due(tx).next_due
        _claim_next(tx, worker, request, reply)
    if request.survey and not reply.deliveries:
        reply.has_work = claims.has_work(tx, worker.queues)
    return reply


def _claim_hooks(
    tx: Transaction, worker: Worker, changes: Sequence[Change], takers: dict[int, int]
) -> list[Delivery]:
    """Every taker gets a delivery, if only an empty one, because it is waiting for that."""
    hook_ids = {change.job.id: change.hook_ids for change in changes if change.hook_ids}
    return [
        Delivery(runner, claims.claim_ids(tx, worker.id, hook_ids.get(job_id, ())), are_hooks=True)
        for job_id, runner in takers.items()
    ]


def _claim_next(tx: Transaction, worker: Worker, request: Request, reply: Reply) -> None:
    found = claims.candidates(tx, worker.queues, request.limit)
    claims.resolve(tx, found, request.manifest)
    assignments = plan(found, request.openings, request.durations)
    chosen = [job for each in assignments.values() for job in each.jobs]
    claimed = {job.id: job for job in claims.claim(tx, worker.id, chosen, request.known)}
    reply.deliveries = [
        Delivery(runner, [claimed[job.id] for job in each.jobs], each.seconds)
        for runner, each in assignments.items()
    ]
    # If none fitted, none will until a runner finishes something, which leads here anyway.
    reply.may_have_more = bool(chosen) and (len(found) == request.limit or len(chosen) < len(found))
