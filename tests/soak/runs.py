"""The jobs' own log, read as it grows."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Run:
    job: int
    attempt: int  # 0 for a step
    runner: int
    supervisor: int
    is_release: bool
    began: float
    label: int | None  # of the payload that it was given, if it is under flow control
    ended: float = math.inf


def _run_without_attempt(event):
    return Run(event["job"], 0, event["pid"], event["supervisor"], False, event["at"], None)


class Runs:
    def __init__(self):
        self.of_job = defaultdict(list)
        self.of_step = defaultdict(list)  # these two are by job, and by the step's name
        self.returned = defaultdict(list)  # when a call returned, and what
        self.spending = defaultdict(list)  # by job, each pass through its `spend` outside a step
        self.latest = {}  # by job, its last run or that of its last step
        self.plain_jobs = 0  # that have started, apart from those of batches, workflows and `flow`
        self.unfinished = {}  # by runner and job
        self._log = Path("events.jsonl")
        self._log.touch()
        self._read = 0

    def catch_up(self):
        with self._log.open("rb") as log:
            log.seek(self._read)
            whole, newline, _ = log.read().rpartition(b"\n")
        self._read += len(whole + newline)
        for it in map(json.loads, whole.splitlines()):
            if it["kind"] == "start":
                where = it["pid"], it["supervisor"], it["is_release"]
                run = Run(it["job"], it["attempt"], *where, it["at"], it["label"])
                self.unfinished[run.runner, run.job] = self.latest[run.job] = run
                self.plain_jobs += it["is_plain"] and run.job not in self.of_job
                self.of_job[run.job].append(run)
            elif it["kind"] == "step":
                run = _run_without_attempt(it)
                self.unfinished[run.runner, run.job] = self.latest[run.job] = run
                self.of_step[run.job, it["name"]].append(run)
            elif it["kind"] == "spending":
                self.spending[it["job"]].append(_run_without_attempt(it))
            elif it["kind"] == "returned":
                self.returned[it["job"], it["name"]].append((it["at"], it["mark"]))
            else:
                self.unfinished.pop((it["pid"], it["job"])).ended = it["at"]
