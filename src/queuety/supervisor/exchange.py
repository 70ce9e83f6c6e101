"""The supervisor's one transaction: settle what has finished, and claim what is next."""

import math
from collections.abc import Callable, Collection, Sequence, Set
from functools import partial

from msgspec import Struct, field

from queuety.model.flow.rules import is_sequence_id
from queuety.model.flow.turns import Alternation
from queuety.model.jobs.attempts import Claim, Outcome, RateStart
from queuety.model.jobs.state_machine import Change
from queuety.model.limits.wait_list_review import BUSY_SECONDS, Demand
from queuety.model.steps.store_calls import StoreAnswer, StoreCall
from queuety.runner.protocol import Manifest
from queuety.store import workers
from queuety.store.db.quota import Quota
from queuety.store.db.transaction import Transaction
from queuety.store.flow import expiry, sequence_order, throttles
from queuety.store.jobs import claims, next_due, promotion, settlement
from queuety.store.jobs.next_due import NextDue
from queuety.store.limits import rechecks, wait_list_review
from queuety.store.limits.limit_locks import lock_and_read
from queuety.store.owners import cancel_and_wake
from queuety.store.steps import calls
from queuety.store.workers import Worker
from queuety.store.workflows import job_events
from queuety.supervisor.admission import Allowance
from queuety.supervisor.claim_planning import Capacity, ClaimedBatch, ClaimPlan
from queuety.supervisor.claiming import Claimed, Claiming
from queuety.supervisor.estimates import Estimates

_LOCKED_SECONDS = 0.05  # when another transaction has every job that is due


class Request(Struct, kw_only=True):
    outcomes: Sequence[Outcome] = ()
    progress: dict[Claim, bytes] = {}
    calls: Sequence[StoreCall] = ()
    starts: dict[Claim, RateStart] = {}
    runners_for_hooks: dict[int, int] = {}  # a job's id, and the runner that has its exception
    capacities: Sequence[Capacity] = ()
    limit: int = 0  # how many candidates to consider
    slots: int = 1  # of each runner
    estimates: Estimates = field(default_factory=Estimates)
    allowance: Allowance = Allowance()
    manifest: Manifest = {}
    keyed_handlers: Collection[str] = ()  # that may give a job a fair key or a sequence
    alternation: Alternation = field(default_factory=Alternation)  # the same one each time
    catches_up_first: bool = False  # claim nothing while more jobs are about to become ready
    is_heartbeat_waiting: Callable[[], bool] = lambda: False
    audit: bool = False  # whether to read back the worker's claims
    check_for_work: bool = False  # whether to find out if its queues have any work left
    wanted: int = 0  # how many jobs it may claim in batches
    yielded: Set[str] | None = None  # limits that it leaves to others. None if it never does
    blocks_if_busy: bool = True  # whether a job is blocked if another worker has its limit locked
    searched_until: promotion.SearchedUntil = {}  # the same one each time: the exchange updates it
    awaited: list[int] | None = None  # if any job is in `wait`, the ready ones that it needs
    capacities_for_awaited: Sequence[Capacity] = ()


class Reply(Struct):
    changes: list[Change]
    deferred: list[Outcome]
    refused: list[Outcome]
    unsaved_progress: dict[Claim, bytes]
    answers: Sequence[StoreAnswer | None] = ()  # to the calls. None for one to bring again
    hooks: list[ClaimedBatch] = field(default_factory=list)
    batches: list[ClaimedBatch] = field(default_factory=list)
    plan: ClaimPlan | None = None
    passed: int = 0  # candidates that were in the way of any behind them
    found_limits_busy: bool = False
    yielded: set[str] = field(default_factory=set)  # limits whose next job is another worker's
    round_trip: float = math.inf  # to the database, in seconds
    may_have_more: bool = False
    next_due: float = math.inf  # seconds from now
    claims: dict[Claim, bool] | None = None  # as they were before this claimed any more
    throttles: dict[str, float] = {}  # that may stop some of those, with their seconds left
    has_work: bool = True
    failed_runs: Sequence[str] = ()
    awaited_plan: ClaimPlan | None = None


def exchange(tx: Transaction, worker: Worker, request: Request) -> Reply:
    tx.quota = Quota.for_an_exchange()
    # SQLite does not serve writers in order, so a heartbeat can wait long while exchanges go on.
    if tx.engine.file and request.is_heartbeat_waiting():
        workers.renew(tx, worker.id)
    to_review = tx.limits_to_review = set[str]()
    unsaved_progress = settlement.save_progress(tx, request.progress)
    answers = calls.serve(tx, request.calls) if request.calls else ()
    settled = settlement.settle(tx, request.outcomes, unsaved_progress, request.starts)
    reply = Reply(*settled, unsaved_progress, answers)
    audit = claims.ask_for_claims(tx, worker.id) if request.audit else None
    if request.runners_for_hooks:
        reply.hooks = _claim_hooks(tx, worker, reply.changes, request.runners_for_hooks)
    # With an audit, since a deadline must pass on time although every runner is taken.
    if request.limit or request.awaited is not None or request.audit or to_review:
        _look_for_work(tx, worker, request, reply, to_review)
    if audit:
        reply.claims = audit()
        reply.throttles = throttles.recent(tx) if reply.claims else {}
    if to_review:
        rechecks.add(tx, dict.fromkeys(to_review, 0.0))
        reply.next_due = 0.0
    for batch in (*reply.hooks, *reply.batches):
        batch.run_states = job_events.states_for(tx, batch.jobs)
    if request.check_for_work and not reply.batches:
        reply.has_work = claims.has_work(tx, worker.queues)
    reply.round_trip = tx.round_trip
    reply.failed_runs = job_events.failures(tx)
    return reply


def _claim_hooks(
    tx: Transaction, worker: Worker, changes: Sequence[Change], runners: dict[int, int]
) -> list[ClaimedBatch]:
    """Each runner gets a batch, if only an empty one, because it is waiting for that."""
    hook_ids = {change.job.id: change.hook_ids for change in changes if change.hook_ids}
    return [
        ClaimedBatch(
            runner, claims.claim_ids(tx, worker.id, hook_ids.get(job_id, ())), hooks_of=job_id
        )
        for job_id, runner in runners.items()
    ]


def _look_for_work(
    tx: Transaction, worker: Worker, request: Request, reply: Reply, to_review: set[str]
) -> None:
    busy, ahead = lock_and_read(tx, to_review, partial(next_due.ask, tx))
    tx.may_have_fair_jobs, tx.may_have_throttles = ahead.has_fair_jobs, ahead.has_throttles
    freed = to_review - busy if ahead.has_blocked_jobs else set()
    to_review &= busy
    ahead = _wake(tx, _expire(tx, ahead))
    wants_jobs = request.limit or request.awaited is not None
    if wants_jobs:
        ahead = _promote(tx, ahead, request)
    due = rechecks.due_limits(tx) if wants_jobs and not ahead.next_review else set()
    demand = Demand(request.wanted, request.estimates.batch_sizes() if freed or due else {})
    sequences = set(filter(is_sequence_id, freed | due))
    has_reviewed = sequence_order.review(tx, freed & sequences, due & sequences)
    reviewed = wait_list_review.review(tx, freed - sequences, due - sequences, demand)
    has_reviewed |= reviewed.limit_ids
    reply.changes += reviewed.skipped
    if request.yielded is not None:
        # Or whoever frees a slot would always take it again, and other queues would starve.
        reply.yielded = {
            it for it, job in reviewed.firsts.items() if job.queue not in worker.queues
        }
    if not wants_jobs:
        return
    if freed or not ahead.next_review:
        next_review = next_due.read(tx).next_review if has_reviewed else BUSY_SECONDS
        ahead = ahead._replace(next_review=next_review)
    reply.next_due = min(ahead.next_due, ahead.next_review, ahead.next_waking, ahead.next_expiry)
    if request.catches_up_first and not (ahead.next_due and ahead.next_waking):
        return
    claiming = Claiming(
        tx,
        worker,
        request.manifest,
        request.estimates,
        request.allowance,
        request.slots,
        ahead.has_pauses_or_budgets,
        reviewed.contended,
        reply.yielded.union(request.yielded or ()),
        request.blocks_if_busy,
        request.keyed_handlers,
        request.alternation,
    )
    if request.limit:
        claimed = claiming.claim_next(request.capacities, request.limit)
        reply.plan, reply.passed = _add(reply, claimed), claimed.passed
    if request.awaited:
        claimed = claiming.claim_awaited(request.capacities_for_awaited, request.awaited)
        reply.awaited_plan = _add(reply, claimed)


def _expire(tx: Transaction, ahead: NextDue) -> NextDue:
    if ahead.next_expiry:
        return ahead
    if expiry.cancel_due(tx):
        return next_due.read(tx)
    return ahead._replace(next_expiry=_LOCKED_SECONDS)


def _wake(tx: Transaction, ahead: NextDue) -> NextDue:
    if ahead.next_waking:
        return ahead
    return (
        next_due.read(tx)
        if cancel_and_wake.wake_due(tx)
        else ahead._replace(next_waking=_LOCKED_SECONDS)
    )


def _promote(tx: Transaction, ahead: NextDue, request: Request) -> NextDue:
    if ahead.next_due:
        return ahead
    if promotion.promote_due(tx, request.searched_until):
        ahead = next_due.read(tx)
        # A job that is left out must not put off the claim, or it would seem to be the bad row.
        if ahead.next_due or tx.row_filter is None:
            return ahead
    return ahead._replace(next_due=_LOCKED_SECONDS)


def _add(reply: Reply, claimed: Claimed) -> ClaimPlan:
    reply.batches += claimed.batches
    reply.changes += claimed.changes
    reply.may_have_more |= claimed.may_have_more
    if claimed.found_limits_busy:
        reply.found_limits_busy = True
        reply.next_due = min(reply.next_due, BUSY_SECONDS)
    return claimed.plan
