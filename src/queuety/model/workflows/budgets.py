"""What a run may use. A step that would take it over a budget never starts."""

import math
from collections.abc import Iterable
from decimal import Decimal

from queuety.model.output.spending import minus
from queuety.model.workflows.plans import Budget
from queuety.model.workflows.runs import Run, RunFailed


def spend(payers: Iterable[Run], budget: Budget, amount: int) -> None:
    """All of them pay, or none."""
    totals = [(run, run.progress.used.get(budget, 0) + amount) for run in payers]
    for run, total in totals:
        require_within(run, budget, total)
    for run, total in totals:
        run.progress.used[budget] = total


def add_reported_cost(payers: Iterable[Run], units: Decimal) -> None:
    """What a job has spent already, so it counts even if it is too much."""
    for progress in (run.progress for run in payers):
        whole = math.ceil(due := minus(units, progress.rounded_up_by))
        progress.rounded_up_by = minus(whole, due)
        progress.used["cost_units"] = progress.used.get("cost_units", 0) + whole


def overspending(payers: Iterable[Run]) -> str | None:
    """The reason why nothing more may start, if any of them is past its `max_cost_units`."""
    for run in payers:
        used = run.progress.used.get("cost_units", 0)
        if used > (most := run.plan.budgets.get("cost_units", used)):
            return f"max_cost_units of {run.plan.name} is {most:,}, and it has spent {used:,}"
    return None


def require_not_overspent(payers: Iterable[Run]) -> None:
    if reason := overspending(payers):
        raise RunFailed(reason, lets_jobs_finish=True)


def reach(run: Run, budget: Budget, level: int) -> None:
    """For a budget that caps a size rather than a sum."""
    require_within(run, budget, level)
    run.progress.used[budget] = max(level, run.progress.used.get(budget, 0))


def require_within(run: Run, budget: Budget, needed: int) -> None:
    if needed > (most := run.plan.budgets.get(budget, needed)):
        raise RunFailed(f"max_{budget} of {run.plan.name} is {most:,}, and it needs {needed:,}")
