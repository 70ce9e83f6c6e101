"""Applying expiry, throttles and sequences to a claim's candidates."""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import update

from queuety.model.flow.rules import flow_of
from queuety.model.flow.throttles import handler_throttle_id, with_throttle, without_throttle
from queuety.model.jobs.attempts import Candidate
from queuety.model.jobs.owners import INTERNAL
from queuety.model.jobs.state_machine import Change
from queuety.model.steps.flags import HAS_SAVED
from queuety.store.db.transaction import Transaction
from queuety.store.flow import expiry, sequence_order, throttles
from queuety.store.limits import wait_lists
from queuety.store.sql.expressions import Blob, OneOf
from queuety.store.sql.tables import jobs

_SET_LIMITS = update(jobs).where(OneOf(jobs.c.id, "ids")).values(limits=Blob("limits"))


class FlowCheck:
    """For one claim."""

    def __init__(self, tx: Transaction, keyed_handlers: Collection[str]) -> None:
        self.keyed_handlers = keyed_handlers  # that may give a job a fair key or a sequence
        self.expired: list[Change] = []
        self.moved = 0  # other candidates that are no longer ready
        self.undecided = 0  # those that are, and must be looked at again in a moment
        self._tx = tx

    def screen(self, found: list[Candidate]) -> list[Candidate]:
        """Return those that only a limit can stop."""
        flows = {it.id: flow for it in found if it.options and (flow := flow_of(it.options))}
        unstarted = (it for it in found if it.id in flows and not (it.step_flags or 0) & HAS_SAVED)
        if flows and (expiring := [it for it in unstarted if flows[it.id].expires]):
            too_late, changes = expiry.screen(self._tx, expiring)
            self.expired += changes
            self.undecided += len(too_late) - len(changes)
            found = _without(found, too_late)
        theirs = ((job.id, flows.get(job.id)) for job in found) if flows else ()
        if members := {job_id: it.sequence_id for job_id, it in theirs if it and it.sequence_id}:
            blocked, undecided = sequence_order.screen(
                self._tx, found, members, self.keyed_handlers
            )
            self.moved += len(blocked)
            self.undecided += len(undecided)
            found = _without(found, blocked | undecided)
        if handlers := self._throttled_handlers(found):
            ours = (job for job in found if job.owner_kind not in INTERNAL)
            self._add_to_their_groups([job for job in ours if job.handler in handlers])
        return found

    def _throttled_handlers(self, found: list[Candidate]) -> set[str]:
        """Also those whose jobs are leaving a throttle, so that later jobs do not pass them."""
        limited = {(job.limits, job.handler) for job in found if job.limits}
        handlers = {name for it, name in limited if without_throttle(it, name) != it}
        if self._tx.may_have_throttles:
            by_id = {handler_throttle_id(it): it for it in {job.handler for job in found}}
            handlers.update(by_id[it] for it in throttles.stored(self._tx, by_id))
        return handlers

    def _add_to_their_groups(self, found: list[Candidate]) -> None:
        alike: dict[bytes, list[int]] = defaultdict(list)
        moved = []
        for job in found:
            if (limits := with_throttle(job.limits, job.handler)) != job.limits:
                moved.append((job, job.limits))
                job.limits = limits
                alike[limits].append(job.id)
        self._tx.execute_many(_SET_LIMITS, ({"limits": it, "ids": n} for it, n in alike.items()))
        wait_lists.change_lists(self._tx, moved)


def _without(found: list[Candidate], ids: Collection[int]) -> list[Candidate]:
    return [job for job in found if job.id not in ids] if ids else found
