"""Holding the database's account of each job against what the job itself wrote down."""

import math
from collections import defaultdict
from itertools import pairwise

CLOCK_GRAIN = 0.002  # SQLite's clock counts milliseconds


def problems(jobs, runs_of, acknowledged, faults):
    for job_id in (acknowledged | runs_of.keys()) - jobs.keys():
        yield f"lost: job {job_id}"
    faults_on = defaultdict(list)
    for fault in faults:
        faults_on[fault.pid].append(fault)
    for job in jobs.values():
        runs = sorted(runs_of.get(job.id, ()), key=lambda run: run.began)
        if job.status != "completed":
            yield f"stuck: job {job.id} is {job.status}"
        elif not _recorded_run(job, runs):
            yield f"late result: job {job.id} has {job.result} after attempt {job.attempts}: {runs}"
        elif runs[0].began < _earliest_start(job, jobs, runs_of):
            yield f"early: job {job.id}"
        for run, again in pairwise(runs):
            if not _is_explained(run, again, faults_on):
                yield f"repeated for no reason: {run} and {again}; {job.failures}"
    yield from _live_twins(jobs)


def _recorded_run(job, runs):
    """The run whose result was stored, provided that it was the last attempt, and ended."""
    for run in runs:
        if job.result == [job.attempts, run.runner] and run.attempt == job.attempts:
            return run if run.ended < math.inf else None
    return None


def _earliest_start(job, jobs, runs_of):
    parents = [_recorded_run(jobs[it], runs_of.get(it, ())) for it in job.depends_on if it in jobs]
    ends = [run.ended if run else math.inf for run in parents]
    return max([job.payload["not_before"] - CLOCK_GRAIN, *ends])


def _is_explained(run, again, faults_on):
    """Only by a fault on that run's own processes, before the next. The server's excuse nothing."""
    faults = faults_on[run.runner] + faults_on[run.supervisor]
    return any(fault.began <= again.began and fault.ended >= run.began for fault in faults)


def _live_twins(jobs):
    by_key = defaultdict(list)
    for job in jobs.values():
        by_key[job.payload["key"]].append(job)
    by_key.pop(None, None)
    for twins in by_key.values():
        for first, second in pairwise(sorted(twins, key=lambda job: job.id)):
            if first.finished_at is None or second.created_at < first.finished_at:
                yield f"twins: jobs {first.id} and {second.id} were live together"
