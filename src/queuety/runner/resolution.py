"""Handing a job back unstarted, if its row lacks something that its definition says."""

import logging
from functools import lru_cache

from queuety.definitions.definition import Definition
from queuety.model.flow.throttles import without_throttle
from queuety.model.jobs.attempts import ClaimedJob, Outcome, Verdict
from queuety.model.jobs.states import Resolution
from queuety.model.limits.limit import stored_limits, without_skipping
from queuety.model.options import Options, dispatched_options, has_flow_to_add, resolve
from queuety.model.steps.flags import HAS_SAVED

log = logging.getLogger("queuety")

_FOR_THE_DISPATCH = ("queue", "priority", "debounce_key")
_GIVEN_WITH = {"fair_key": ("fair_key", "fair_weight"), "sequence": ("sequence",)}


@lru_cache(maxsize=4096)
def fixed_options(stored: bytes | None) -> frozenset[str]:
    """Those whose functions a runner need not call for a job with these stored options."""
    options = dispatched_options(stored)
    kept = (name for key, names in _GIVEN_WITH.items() if getattr(options, key) for name in names)
    return frozenset((*_FOR_THE_DISPATCH, *kept))


def handed_back(job: ClaimedJob, definition: Definition, declared: Options) -> Outcome | None:
    """A stored limit or sequence is kept even if this code, which may be older, declares none."""
    stored = dispatched_options(job.options)
    # Under an alias too, a job counts against the limits of its definition's name.
    effective = resolve(definition.name, stored, declared)
    its_limits = job.limits and without_throttle(job.limits, job.handler)
    limits = effective.template.limits or its_limits
    # To skip it now would call its work done.
    if limits and (job.attempt > 1 or job.step_flags & HAS_SAVED):
        limits = without_skipping(limits)
    lacks_its_cap = stored.max_spend is None and declared.max_spend is not None
    has_to_add = lacks_its_cap or has_flow_to_add(declared, stored)
    options = effective.template.options if has_to_add else None
    # Sequences wait until it is known which one such a job is in, so say so even if it is none.
    must_answer = job.is_dry_run or options or (definition.may_have_keys and not job.resolved)
    if job.resolved and limits == its_limits and not must_answer:
        return None
    if job.resolved == Resolution.FINAL:
        # Only for one limit more: a key that is new each time must not send it back for ever.
        has_more = len(stored_limits(limits).each) > len(stored_limits(its_limits).each)
        limits = limits if has_more else its_limits
    attempts = job.max_attempts
    if job.resolved == Resolution.DISPATCHED:
        attempts = effective.template.max_attempts
        if effective.warning:
            log.warning("%s", effective.warning)
    if attempts == job.max_attempts and limits == its_limits and not must_answer:
        return None
    outcome = Outcome(job.id, job.claim, Verdict.RESOLVED, max_attempts=attempts, limits=limits)
    outcome.options, outcome.turns = options, job.turns
    return outcome
