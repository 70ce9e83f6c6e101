"""The soak's batches and workflows, and what must be true of them afterwards."""

from collections import Counter, defaultdict

import queuety
from soak.jobs import IS_RELEASE, PATIENT, perform

if not IS_RELEASE:
    from soak import step_jobs  # noqa: F401 (so that workers have them)


def _step(name):
    def step(state):
        return {name: perform(0.01), "trail": [*state["trail"], name]}

    step.__name__ = step.__qualname__ = name
    return queuety.task(**PATIENT)(step)


def _callback(name):
    def callback(batch):
        return perform(0.0)

    callback.__name__ = callback.__qualname__ = name
    return queuety.task(**PATIENT)(callback)


first, left, right, inner, last, undo_1, undo_2 = map(
    _step, ["first", "left", "right", "inner", "last", "undo_1", "undo_2"]
)
then, catch, at_last = map(_callback, ["then", "catch", "at_last"])


@queuety.task(**PATIENT)
def each(state, item):
    return perform(0.0)


@queuety.task(**PATIENT)
def give_up():
    raise queuety.BuryJob("as planned")


def workflow(client, is_signalled):
    """Without its signal, it times out and is compensated."""
    flow = client.workflow("whole" if is_signalled else "undone")
    flow.then(first).compensate_with(undo_1).parallel([left, right]).for_each("items", each)
    flow.run_workflow(client.workflow("child").then(inner).compensate_with(undo_2)).delay(0.05)
    return (
        flow.wait_for_signal("go", timeout=None if is_signalled else 0.1)
        .then(last)
        .compensate_on_failure()
    )


def batch(client, jobs, fails):
    builder = client.create_batch([*[give_up.job()] * 2 * fails, *jobs])
    return builder.then(then).catch(catch).finally_(at_last)


STATE = {"trail": [], "items": [0, 1, 2, 3]}
_BEGINNING = [["first"], ["left", "right"], ["each"] * 4]
_STAGES = {
    "whole": [*_BEGINNING, ["last"]],
    "undone": [*_BEGINNING, ["undo_2"], ["undo_1"]],
    "child": [["inner"]],
}
_ENDS = {
    "whole": ("completed", ["first", "left", "right", "inner", "last"]),
    "undone": ("failed", ["first", "left", "right", "inner"]),
    "child": ("completed", ["first", "left", "right", "inner"]),
}


def all_runs(client):
    return client.list_workflows(limit=10**9)


def all_batches(client):
    return client._open().read(queuety.store.owners.batches.list_batches, 10**9)


def problems(client, jobs, runs_of, producer):
    by_run, by_batch = defaultdict(list), defaultdict(list)
    for job in sorted(jobs.values(), key=lambda job: job.id):
        by_run[job.workflow_id].append(job)
        by_batch[job.batch_id].append(job)
    runs, stored_batches = all_runs(client), all_batches(client)
    if sorted(run.id for run in runs if not run.parent_id) != sorted(producer.run_ids):
        yield "lost or doubled: the runs are not those that were acknowledged"
    for batch_id in producer.batch_ids - {it.id for it in stored_batches}:
        yield f"lost: batch {batch_id}"
    for run in runs:
        branches = [it for it in by_run[run.parent_id or run.id] if _name(it) in ("left", "right")]
        met_the_release = any(it.is_release for job in branches for it in runs_of.get(job.id, ()))
        yield from _of_a_run(client.find_workflow(run.id), by_run[run.id], met_the_release)
    for stored in stored_batches:
        yield from _of_a_batch(stored, by_batch[stored.id])


def _name(job):
    return job.handler.rpartition(".")[2]


def _of_a_run(run, jobs, met_the_release):
    stages = _STAGES[run.name]
    status, trail = _ENDS[run.name]
    # The release merges branches by whole values, so the later one's list replaces the other's.
    trails = [trail, [it for it in trail if it != "left"]] if met_the_release else [trail]
    if run.finished_at is None:
        yield f"stuck run: {run}"
    elif [_name(job) for job in jobs] != [name for stage in stages for name in stage]:
        yield f"steps repeated or missed: {run} had {[_name(job) for job in jobs]}"
    elif run.status != status or run.state["trail"] not in trails:
        yield f"wrong state: {run} has {run.state}"
    else:
        yield from _of_its_steps(run, jobs, stages)


def _of_its_steps(run, jobs, stages):
    """The state has what each step's recorded attempt returned, and each stage follows the last."""
    remaining, before = iter(jobs), []
    for stage in stages:
        current = [next(remaining) for _ in stage]
        if before and min(it.started_at for it in current) < max(it.finished_at for it in before):
            yield f"early: {stage} of {run}"
        before = current
    saved = [job for job in jobs if isinstance(job.result, dict)]
    is_kept = all(run.state[_name(job)] == job.result[_name(job)] for job in saved)
    items = [job.result for job in jobs if _name(job) == "each"]
    if not is_kept or (items and items != run.state["items_results"]):
        yield f"wrong state: {run} has {run.state}"


def _of_a_batch(stored, jobs):
    names = Counter(map(_name, jobs))
    called = {name: names[name] for name in ("then", "catch", "at_last")}
    fails = names["give_up"]
    counts = (stored.total_jobs, stored.pending_jobs, stored.failed_jobs)
    if counts != (names["work"] + fails, 0, fails):
        yield f"miscounted: {stored}"
    if called != {"then": int(not fails), "catch": int(bool(fails)), "at_last": 1}:
        yield f"callbacks: batch {stored.id} had {called}"
