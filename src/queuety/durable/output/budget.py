"""Stopping a job that has spent more than its own cap, or than its workflow's run allows."""

from queuety.durable.attempt import Attempt
from queuety.durable.running import Operation
from queuety.model.errors import BudgetExceeded
from queuety.model.output.spending import amount, as_number


def overspending(attempt: Attempt) -> str | None:
    """The reason why it may start nothing more."""
    most = attempt.host.max_spend
    if most is None or (spent := attempt.output.spent) <= amount(most):
        return attempt.output.overspending
    return (
        f"max_spend is {most:,}, and the job has spent {as_number(spent):,}; retry it with a "
        "higher max_spend to go on"
    )


def require_budget(attempt: Attempt) -> None:
    if reason := overspending(attempt):
        attempt.bury(BudgetExceeded(reason))


async def require_budget_for(attempt: Attempt, operation: Operation) -> None:
    """It first saves the spending so far, so that a replay does not count that again."""
    if attempt.output.log.has_unsaved_spending or overspending(attempt):
        await attempt.save_pending_checkpoints(operation)
    require_budget(attempt)
