"""What the log, and a table of payments, must show of the jobs with steps."""

from collections import defaultdict
from functools import partial
from itertools import pairwise

from support.streams import values_of

from soak.audit import excuses_by_pid, is_explained, thawed_into_its_start

PAYMENTS = "CREATE TABLE payments (job BIGINT, mark VARCHAR(50))"


def is_durable(job):
    return job.handler.startswith("soak.step_jobs.")


def problems(client, database, jobs, runs, producer, faults):
    was_frozen, faults_on = partial(thawed_into_its_start, faults=faults), excuses_by_pid(faults)
    for job_id in producer.durable_ids - jobs.keys():
        yield f"lost: job {job_id}"
    by_parent, payments = defaultdict(list), defaultdict(list)
    for job_id, mark in database.execute("SELECT job, mark FROM payments"):
        payments[job_id].append(mark)
    for job in jobs.values():
        by_parent[job.payload.get("parent")].append(job)
        marks = [it.result for it in client.find_job(job.id).steps() if it.name[:7] == "perform"]
        returned = {
            mark
            for name in ("first", "last", "child")
            for _, mark in runs.returned.get((job.id, name), ())
        }
        if returned - set(marks):
            yield f"step ran again: job {job.id} was given {returned}, and has stored {marks}"
        if job.status != "completed":
            yield f"stuck: job {job.id} is {job.status}, waiting for {job.waiting_for}: {job.error}"
    for (job_id, name), returns in runs.returned.items():
        if len({mark for _, mark in returns}) > 1:
            yield f"step ran again: {name} of job {job_id} returned {returns}"
        saved_at = min(at for at, _ in returns)
        if late := [
            it for it in runs.of_step[job_id, name] if it.began > saved_at and not was_frozen(it)
        ]:
            yield f"step ran again: {name} of job {job_id} was saved at {saved_at}: {late}"
    for job in by_parent[None]:
        if job.status == "completed":
            yield from _of_a_job(job, by_parent[job.id], payments[job.id], runs)
            yield from _of_its_output(client, job, producer.followers.get(job.id))
            yield from _of_its_spending(job, by_parent[job.id], runs, faults_on)


def _of_a_job(job, dispatched, payments, runs):
    children = sorted(
        (it for it in dispatched if "number" in it.payload), key=lambda it: it.payload["number"]
    )
    if payments != [job.result["pay"]] or len(dispatched) - len(children) != 1:
        yield f"not once: job {job.id} has {job.result}, and made {payments} and {dispatched}"
    if [it.result for it in children] != job.result["children"]:
        yield f"wrong children: job {job.id} has {job.result}, and spawned {children}"
    wanted = "signal" if job.payload["is_signalled"] else "timeout"
    if {mark for _, mark in runs.returned[job.id, "wait"]} != {wanted}:
        yield f"wrong answer: job {job.id} did not get its {wanted}"


def _of_its_output(client, job, follower):
    from soak.step_jobs import report_for

    def said_by(*names):
        return [f"{it} {job.result[name]}" for name in names for it in ("began", "ended")]

    handle, said = client.find_job(job.id), [*said_by("first", "pay"), "sleeping", *said_by("last")]
    for values in [values_of(handle.stream()), *([follower.finish()] if follower else [])]:
        if values != said:
            yield f"wrong stream: job {job.id} has {job.result}, and its reader has {values}"
    if handle.open_artifact("report").read() != report_for(job.result["last"]):
        yield f"wrong artifact: job {job.id}"


def _of_its_spending(job, dispatched, runs, faults_on):
    # A step that was cut short may have spent, or died before that was stored.
    started = sum(len(runs.of_step[job.id, it]) for it in ("first", "pay", "last"))
    # Code outside a step pays again if it was cut short before its sleep was saved. The pass that
    # got through that sleep was a replay, and so was every later one.
    woke_at = min(at for at, _ in runs.returned[job.id, "slept"])
    passes = [it for it in runs.spending[job.id] if it.began < woke_at][:-1]
    # The job's failures do not count those passes: a killed runner with several jobs records none.
    cut_short = sum(is_explained(run, again, faults_on) for run, again in pairwise(passes))
    outside, inside = divmod(job.spent - sum(it.spent for it in dispatched), 1000)
    if not (passes and 3 <= inside <= started and 1 <= outside <= 1 + cut_short):
        yield f"wrong spending: job {job.id} spent {job.spent} in {started} steps and {passes}"
