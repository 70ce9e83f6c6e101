"""An expense claim as a state machine: guarded events, actions on entry, and timeouts.

python state_machine.py 1500      # prints the job's id
queuety work --app state_machine.py
queuety signal 1 submit
queuety signal 1 approve --data '{"role": "director"}'
queuety inspect 1                 # its progress has the state and the history
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import queuety

Guard = Callable[[int, Any], bool]  # is given the amount, and the event's data


def always(amount: int, data: Any) -> bool:
    return True


def may_approve(amount: int, data: Any) -> bool:
    role = data.get("role") if isinstance(data, dict) else None
    return role == "director" or (role == "manager" and amount <= 1000)


@dataclass
class State:
    tells: str  # whom entering it sends a mail to
    events: dict[str, tuple[str, Guard]] = field(default_factory=dict)  # each with the next state
    timeout: timedelta = timedelta(0)
    after_timeout: str | None = None  # a state that has none is final


DECISIONS: dict[str, tuple[str, Guard]] = {
    "approve": ("approved", may_approve),
    "reject": ("draft", always),
}
STATES = {
    "draft": State("claimant", {"submit": ("review", always)}, timedelta(days=30), "abandoned"),
    "review": State("manager", DECISIONS, timedelta(days=3), "escalated"),
    "escalated": State("director", DECISIONS, timedelta(days=7), "abandoned"),
    "approved": State("accounts"),
    "abandoned": State("claimant"),
}
EVENTS = ("submit", "approve", "reject")


@queuety.step
def enter(state: str) -> None:
    with Path("mail.txt").open("a") as mail:
        mail.write(f"to {STATES[state].tells}: the claim is now {state}\n")


@queuety.step
def now() -> datetime:
    return datetime.now(UTC)


def next_state(state: State, amount: int) -> tuple[str, str]:
    """With the event that led to it. One that the state refuses is read, and has no effect."""
    deadline = now() + state.timeout  # so that a refused event does not put it off
    while True:
        try:
            event = queuety.wait_for_signal(*EVENTS, timeout=deadline)
        except queuety.WaitTimeout:
            return state.after_timeout or "", "timeout"
        target, guard = state.events.get(event.name, ("", always))
        if target and guard(amount, event.data):
            return target, event.name


@queuety.task
def claim(amount: int) -> str:
    name = "draft"
    history: list[str] = []
    while True:
        queuety.current_job().progress(state=name, history=history)
        enter(name)
        if not STATES[name].after_timeout:
            return name
        target, event = next_state(STATES[name], amount)
        history.append(f"{name} -{event}-> {target}")
        name = target


def state_of(job: queuety.JobHandle[str]) -> str:
    """From any process."""
    return str((job.record().progress or {}).get("state", "draft"))


if __name__ == "__main__":
    print(claim.enqueue(int(sys.argv[1])).id)
