"""Dispatching a steady mix of jobs, and remembering which were acknowledged."""

import itertools
import random
import threading
import time
from contextlib import suppress

from support.streams import Follower

import queuety
from soak import compositions
from soak.flow import FlowJobs
from soak.jobs import IS_RELEASE, work

BACKLOG = 600
GROUPS = {"alone": 1, "pair": 2, "budgeted": 2, "rated": 3}  # how many may run at once
RATE = (10, 0.5)


def _insist(call):
    while True:
        try:
            return call()
        except queuety.DatabaseError:
            time.sleep(0.1)


class Producer(threading.Thread):
    def __init__(self, client, seed, runs):
        super().__init__(daemon=True)
        self.acknowledged = set()
        self.run_ids, self.batch_ids = [], set()
        self.durable_ids = set()
        self.followers = {}  # of some of those jobs' streams
        self.swallowed = []
        self.stopping = threading.Event()
        self._client = client
        self._chance = random.Random(seed)
        self._runs = runs
        self._labels = itertools.count()
        self._duplicate = None
        self.flow = FlowJobs(client, self._chance, self._job)

    def run(self):
        _insist(lambda: self._client.set_budget(GROUPS["budgeted"], group="budgeted"))
        while not self.stopping.wait(0.01):
            if len(self.acknowledged) - self._runs.plain_jobs < BACKLOG:
                try:
                    self._dispatch_some()
                except queuety.DatabaseError:
                    time.sleep(0.1)  # not acknowledged, so it may or may not be there

    def _dispatch_some(self):
        client, chance = self._client, self._chance
        plain = [self._job() for _ in range(70)]
        ids = client.batch(plain)
        self.acknowledged.update(ids)
        for make in (self._delayed, self._unique, self._limited):
            self.acknowledged.update(client.batch(make() for _ in range(6)))
        parents = chance.sample(range(len(plain)), 3)
        child = self._job(parents=tuple(plain[it].label for it in parents))
        self.acknowledged.add(client.enqueue(child, after=[ids[it] for it in parents]))
        for _ in range(3):
            self.acknowledged.add(client.chain(self._chain()).dispatch())
        self._follow_a_finished_duplicate()
        if not IS_RELEASE:
            self._dispatch_fair()
            self.flow.dispatch_some()
            for _ in range(3):
                self._start_a_durable_job()
        members = [self._job() for _ in range(chance.choice([0, 1, 6, 6]))]
        self.batch_ids.add(compositions.batch(client, members, chance.random() < 0.3).dispatch().id)
        self._start_a_run(is_signalled=chance.random() < 0.7)

    def _dispatch_fair(self):
        jobs = [*({"handler": self._job()} for _ in range(20)), self._limited(), self._limited()]
        keys = self._chance.choices(range(5), weights=[10, 1, 1, 1, 1], k=len(jobs))
        fair = [job | {"fair_key": key} for job, key in zip(jobs, keys, strict=True)]
        self.acknowledged.update(self._client.batch(fair))

    def _start_a_durable_job(self):
        """The keys make it safe to ask until there is an answer."""
        chance, client = self._chance, self._client
        seconds, is_signalled = chance.choice([0, 0, 0.02, 0.2]), chance.random() < 0.7
        job, key = (
            compositions.step_jobs.durable.job(seconds, is_signalled),
            str(next(self._labels)),
        )
        handle = _insist(lambda: client.find_job(client.enqueue(job, unique=key, unique_for=600)))
        self.durable_ids.add(handle.id)
        if seconds:
            self.followers[handle.id] = Follower(handle)
        if is_signalled:
            time.sleep(chance.choice([0, 0, 0.03]))
            _insist(lambda: handle.signal("go", key="once"))

    def _start_a_run(self, is_signalled):
        """Its key makes it safe to ask until there is an answer."""
        flow = compositions.workflow(self._client, is_signalled).idempotency_key(len(self.run_ids))
        self.run_ids.append(run_id := _insist(lambda: flow.dispatch(compositions.STATE)))
        if is_signalled:
            with suppress(queuety.JobStateError):  # it took a signal that went unacknowledged
                _insist(lambda: self._client.signal(run_id, "go"))

    def _follow_a_finished_duplicate(self):
        """Once a unique job has been seen to be over, its key must give a new job."""
        was_over = self._duplicate and self._client.get_job(self._duplicate).status == "completed"
        job_id = self._client.enqueue(self._job(key="watched"), unique="watched")
        self.swallowed += [job_id] if was_over and job_id == self._duplicate else []
        self.acknowledged.add(job_id)
        self._duplicate = job_id

    def _job(self, **details):
        is_slow = self._chance.random() < 0.02  # so that a fault has something to hit
        seconds = self._chance.uniform(0.05, 0.3) if is_slow else 0.0
        return work.job(next(self._labels), seconds, **details)

    def _chain(self):
        jobs = [self._job()]
        for _ in range(3):
            jobs.append(self._job(parents=(jobs[-1].label,)))
        return jobs

    def _limited(self):
        group = self._chance.choice(list(GROUPS))
        job = {"handler": self._job(group=group), "concurrency_group": group}
        rate = {"rate_limit": (*RATE, "soak")} if group == "rated" else {}
        return job | rate | {"concurrency_limit": None if group == "budgeted" else GROUPS[group]}

    def _delayed(self):
        delay = self._chance.uniform(0.05, 1.0)
        return {"handler": self._job(not_before=time.monotonic() + delay), "delay": delay}

    def _unique(self):
        key = str(self._chance.randrange(100))
        return {"handler": self._job(key=key), "unique": key}
