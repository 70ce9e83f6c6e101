"""A log that jobs in any process append to, and flags that they wait for: files in the cwd."""

import json
import os
import time
from itertools import accumulate
from pathlib import Path

PATIENCE = 40


def note(kind, **details):
    line = json.dumps({"kind": kind, "pid": os.getpid(), "at": time.monotonic(), **details})
    with Path("events.jsonl").open("a") as log:
        log.write(line + "\n")


def events(kind=None, **wanted):
    log = Path("events.jsonl")
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    wanted |= {"kind": kind} if kind else {}
    return [it for it in map(json.loads, lines) if wanted.items() <= it.items()]


def labels(kind):
    return [event["label"] for event in events(kind)]


def most_at_once(spans):
    """Each span is a start, an end and perhaps a weight."""
    steps = [
        step
        for start, end, weight in ((*span, 1)[:3] for span in spans)
        for step in ((start, weight), (end, -weight))
    ]
    return max(accumulate(change for _, change in sorted(steps)), default=0)


def until(condition, patience=PATIENCE):
    """Wait until the condition gives something true, and return that."""
    began = time.monotonic()
    while not (found := condition()):
        if (waited := time.monotonic() - began) > patience:
            raise AssertionError(f"still not so after {patience} s: {condition}")
        time.sleep(min(0.01 + waited / 8, 0.1))
    return found


def await_event(kind, **wanted):
    return until(lambda: events(kind, **wanted))[0]


def await_heartbeats(database, count):
    seen = set()
    query = "SELECT heartbeat_at FROM queuety_workers"
    until(lambda: seen.update(database.execute(query)) or len(seen) > count)


def set_flag(name="flag"):
    Path(f"{name}.set").touch()


def await_flag(name="flag"):
    until(Path(f"{name}.set").exists, patience=3 * PATIENCE)
