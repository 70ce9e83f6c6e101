"""Holding the database's account of each job against what the job itself wrote down."""

import math
import re
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import pairwise

from support.events import most_at_once

from soak import flow
from soak.producer import GROUPS, RATE

SHORTEST_EXCUSE = 0.9  # a briefer freeze ends before any probation or timeout could
THAW_SECONDS = 0.1
CLOCK_GRAIN = 0.002  # SQLite's clock counts milliseconds


def problems(jobs, runs_of, producer, faults, slots):
    acknowledged = producer.acknowledged | producer.flow.acknowledged
    for job_id in (acknowledged | runs_of.keys()) - jobs.keys():
        yield f"lost: job {job_id}"
    was_frozen = partial(thawed_into_its_start, faults=faults)
    yield from flow.problems(jobs, runs_of, _recorded_run, producer.flow, was_frozen)
    faults_on = excuses_by_pid(faults)
    jobs = {job.id: job for job in jobs.values() if not _gave_up_as_planned(job)}
    plain = {job.id: job for job in jobs.values() if "label" in job.payload}
    by_label = {job.payload["label"]: job for job in plain.values()}
    for job in jobs.values():
        runs = sorted(runs_of.get(job.id, ()), key=lambda run: run.began)
        if flow.has_expired(job):
            pass
        elif job.status != "completed":
            yield f"stuck: job {job.id} is {job.status}, waiting for {job.waiting_for}"
        elif not _recorded_run(job, runs):
            yield f"late result: job {job.id} has {job.result} after attempt {job.attempts}: {runs}"
        elif job.id in plain and runs[0].began < _earliest_start(job, by_label, runs_of):
            yield f"early: job {job.id}"
        for run, again in pairwise(runs):
            if not is_explained(run, again, faults_on):
                yield f"repeated for no reason: {run} and {again}; {job.failures}"
    yield from _live_duplicates(plain)
    yield from _unexplained_failures(jobs, faults_on, slots)
    yield from _exceeded_limits(plain, runs_of, faults)


def miscounts(client, jobs):
    completed, failed = Counter(), Counter()
    for job in jobs.values():
        completed[job.handler] += job.status == "completed"
        failed[job.handler] += len(job.failures)
    counted = {name: (it.completed, it.failed) for name, it in client.metrics(86400).items()}
    for name in completed:
        if (found := counted.get(name, (0, 0))) != (stored := (completed[name], failed[name])):
            yield f"miscounted: the metrics of {name} are {found}, and its jobs say {stored}"


def _gave_up_as_planned(job):
    return job.handler.endswith("give_up") and job.error == "BuryJob: as planned"


def _recorded_run(job, runs):
    """The run whose result was stored, provided that it was the last attempt, and ended."""
    name = job.handler.rpartition(".")[2]
    stamp = job.result[name] if isinstance(job.result, dict) else job.result
    for run in reversed(runs):  # an attempt that is given back keeps its number for the rerun
        is_its = stamp == [job.attempts, run.runner] or name.startswith("undo")  # which keeps none
        if is_its and run.attempt == job.attempts:
            return run if run.ended < math.inf else None
    return None


def _earliest_start(job, by_label, runs_of):
    intended = [by_label[label] for label in job.payload["parents"] if label in by_label]
    parents = [_recorded_run(it, runs_of.get(it.id, ())) for it in intended]
    ends = [run.ended if run else math.inf for run in parents]
    return max([job.payload["not_before"] - CLOCK_GRAIN, *ends])


def excuses_by_pid(faults):
    faults_on = defaultdict(list)
    for fault in faults:
        if fault.ended - fault.began > SHORTEST_EXCUSE:
            faults_on[fault.pid].append(fault)
    return faults_on


def is_explained(run, again, faults_on):
    """Only by a fault on that run's own processes, before the next. The server's excuse nothing."""
    faults = faults_on[run.runner] + faults_on[run.supervisor]
    return any(fault.began <= again.began and _felt_until(fault) >= run.began for fault in faults)


def _felt_until(fault):
    """A runner may be frozen once an attempt's clock runs, and reach its first line on thawing."""
    return fault.ended + (THAW_SECONDS if fault.kind == "freeze runner" else 0)


def _unexplained_failures(jobs, faults_on, slots):
    """Attempts that were spent, whether or not they ran."""
    failures = [failure for job in jobs.values() for failure in job.failures]
    on_runners = sum("runner" in fault.kind for faults in faults_on.values() for fault in faults)
    blamed = [re.search(r"\(process (\d+) on", failure.message) for failure in failures]
    for pid in {int(found[1]) for found in blamed if found}:
        if not faults_on[pid]:
            yield f"taken for dead: supervisor {pid}"
    if blamed.count(None) > on_runners * slots:  # a frozen runner's jobs may all time out
        yield f"failed for no reason: {Counter(it.message for it in failures)}"


def _exceeded_limits(jobs, runs_of, faults):
    """Among the runs whose results were stored: any other's worker had stopped heartbeating."""
    runs = defaultdict(list)
    for job in jobs.values():
        if job.payload["group"] and (run := _recorded_run(job, runs_of.get(job.id, ()))):
            runs[job.payload["group"]].append((run, job))
    for group, most in GROUPS.items():
        if (peak := most_at_once((run.began, run.ended) for run, _ in runs[group])) > most:
            yield f"over the limit: {peak} at once in the group {group}"
    rated = (_as_counted(*it) for it in runs["rated"] if not thawed_into_its_start(it[0], faults))
    starts, (most, window) = sorted(rated, key=lambda run: run.began), RATE
    for at, (first, last) in enumerate(zip(starts, starts[most:], strict=False)):
        if last.began - first.began < window - CLOCK_GRAIN:
            near = [it for it in faults if first.began - 10 < it.began < last.began]
            around = [(it.kind, it.pid, it.began, it.ended) for it in near]
            yield f"over the limit: the rate, by {starts[at : at + most + 1]}, after {around}"


def _as_counted(run, job):
    """The release counts a start under a rate at the job's claim, as its manual says."""
    claimed = job.started_at.timestamp() - (time.time() - time.monotonic())
    return replace(run, began=claimed) if run.is_release else run


def thawed_into_its_start(run, faults):
    """Nobody can tell if a runner freezes between reporting a start and the job's first line."""
    freezes = (it for it in faults if it.pid == run.runner and it.kind == "freeze runner")
    return any(it.began <= run.began <= _felt_until(it) for it in freezes)


def _live_duplicates(jobs):
    by_key = defaultdict(list)
    for job in jobs.values():
        by_key[job.payload["key"]].append(job)
    by_key.pop(None, None)
    for duplicates in by_key.values():
        for first, second in pairwise(sorted(duplicates, key=lambda job: job.id)):
            if first.finished_at is None or second.created_at < first.finished_at:
                yield f"duplicates: jobs {first.id} and {second.id} were live together"
