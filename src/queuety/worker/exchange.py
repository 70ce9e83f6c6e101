"""The supervisor's one transaction: settle what has finished, and claim what is next."""

import math
import time
from collections.abc import Sequence
from itertools import islice

from msgspec import Struct, field

from queuety.model.attempts import Candidate, Claim, Outcome
from queuety.model.changes import Change
from queuety.model.review import BUSY_SECONDS
from queuety.running.protocol import Manifest
from queuety.store import claims, compositions, nudges, releases, settlement
from queuety.store.candidates import Search
from queuety.store.outlook import Outlook, look
from queuety.store.transaction import Transaction
from queuety.store.workers import Worker
from queuety.store.workflows import steps
from queuety.worker.admission import Allowance
from queuety.worker.planning import Delivery, Opening, Plan, plan

_LOCKED_SECONDS = 0.05  # when another transaction has every job that is due


class Request(Struct):
    outcomes: list[Outcome]
    progress: dict[Claim, bytes]
    hook_takers: dict[int, int]  # a job's id, and the runner that holds its exception
    openings: list[Opening]
    limit: int  # how many candidates to consider
    durations: dict[str, float]
    allowance: Allowance
    manifest: Manifest
    audit: bool  # whether to read back the worker's claims
    survey: bool  # whether to find out if its queues have any work left
    review_at: float = 0.0  # monotonic; until then, held jobs are left as they are
    slots: int = 1  # of each runner
    awaited: list[int] | None = None  # if any job is in `wait`, the ready ones that it needs
    openings_for_awaited: Sequence[Opening] = ()


class Reply(Struct):
    changes: list[Change]
    deferred: list[Outcome]
    unsaved_progress: dict[Claim, bytes]
    hooks: list[Delivery] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    plan: Plan = field(default_factory=Plan)
    passed: int = 0  # candidates that were in the way of any behind them
    bulk_review_seconds: float = 0.0
    may_have_more: bool = False
    next_due: float = math.inf  # seconds from now
    claims: dict[Claim, bool] | None = None  # as they were before this claimed any more
    has_work: bool = True
    failed_runs: Sequence[str] = ()
    awaited_plan: Plan | None = None


def exchange(tx: Transaction, worker: Worker, request: Request) -> Reply:
    unsaved_progress = settlement.save_progress(tx, request.progress)
    reply = Reply(*settlement.settle(tx, request.outcomes), unsaved_progress)
    if request.audit:
        reply.claims = claims.held_by(tx, worker.id)
    if request.hook_takers:
        reply.hooks = _claim_hooks(tx, worker, reply.changes, request.hook_takers)
    if request.limit or request.awaited is not None:
        ahead = _review(tx, _promote(tx, _wake(tx)), request, reply)
        reply.next_due = min(ahead.next_due, ahead.next_review, ahead.next_waking)
        if request.limit:
            _claim_next(tx, worker, request, reply, ahead.has_rules)
        if request.awaited:
            _claim_awaited(tx, worker, request, reply, request.awaited)
    elif request.audit:  # a deadline must pass on time, although every runner is taken
        _wake(tx)
    for delivery in (*reply.hooks, *reply.deliveries):
        delivery.run_states = steps.states_for(tx, delivery.jobs)
    if request.survey and not reply.deliveries:
        reply.has_work = claims.has_work(tx, worker.queues)
    reply.failed_runs = steps.failures(tx)
    return reply


def _claim_hooks(
    tx: Transaction, worker: Worker, changes: Sequence[Change], takers: dict[int, int]
) -> list[Delivery]:
    """Every taker gets a delivery, if only an empty one, because it is waiting for that."""
    hook_ids = {change.job.id: change.hook_ids for change in changes if change.hook_ids}
    return [
        Delivery(runner, claims.claim_ids(tx, worker.id, hook_ids.get(job_id, ())), hooks_of=job_id)
        for job_id, runner in takers.items()
    ]


def _wake(tx: Transaction) -> Outlook:
    if (ahead := look(tx)).next_waking:
        return ahead
    return look(tx) if compositions.wake_due(tx) else ahead._replace(next_waking=_LOCKED_SECONDS)


def _promote(tx: Transaction, ahead: Outlook) -> Outlook:
    if ahead.next_due:
        return ahead
    return look(tx) if claims.promote_due(tx) else ahead._replace(next_due=_LOCKED_SECONDS)


def _review(tx: Transaction, ahead: Outlook, request: Request, reply: Reply) -> Outlook:
    if ahead.next_review:
        return ahead
    began = time.monotonic()
    if began < request.review_at:
        return ahead._replace(next_review=request.review_at - began)
    gates, skipped = releases.review_due(tx)
    reply.changes += skipped
    if gates >= nudges.MANY:
        reply.bulk_review_seconds = time.monotonic() - began
    return ahead._replace(next_review=look(tx).next_review if gates else BUSY_SECONDS)


def _claim_next(
    tx: Transaction, worker: Worker, request: Request, reply: Reply, has_rules: bool
) -> None:
    search = Search(tx, request.manifest, request.slots)
    found = search.look_in(worker.queues, request.limit, has_rules)
    reply.plan = plan(found, request.openings, request.durations, request.allowance, request.slots)
    chosen = _claim_planned(tx, worker, request, reply, reply.plan)
    reply.passed = search.set_aside + reply.plan.refused
    # If none fitted, none will until a runner finishes something, which leads here anyway.
    has_more = search.read >= request.limit or len(chosen) < search.read
    took_a_slot = any(job.is_limited for job in chosen)  # which has the next of its kind reviewed
    reply.may_have_more = bool(search.set_aside or took_a_slot or (chosen and has_more))


def _claim_awaited(
    tx: Transaction, worker: Worker, request: Request, reply: Reply, ids: list[int]
) -> None:
    """Out of turn: the jobs ahead of them may be more that would wait in the same way."""
    found = Search(tx, request.manifest, among=ids).look_in(worker.queues, len(ids))
    reply.awaited_plan = plan(
        found, request.openings_for_awaited, request.durations, request.allowance, request.slots
    )
    _claim_planned(tx, worker, request, reply, reply.awaited_plan)


def _claim_planned(
    tx: Transaction, worker: Worker, request: Request, reply: Reply, planned: Plan
) -> list[Candidate]:
    chosen = [job for each in planned.assignments.values() for job in each.jobs]
    claimed = iter(claims.claim(tx, worker.id, chosen, request.manifest))
    reply.deliveries += [
        Delivery(runner, list(islice(claimed, len(each.jobs))), each.seconds)
        for runner, each in planned.assignments.items()
    ]
    return chosen
