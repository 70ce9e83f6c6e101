"""Dispatching a steady mix of jobs, and remembering which were acknowledged."""

import random
import threading
import time

import queuety
from soak.jobs import work

BACKLOG = 600


class Producer(threading.Thread):
    def __init__(self, client, seed, runs):
        super().__init__(daemon=True)
        self.acknowledged = set()
        self.stopping = threading.Event()
        self._client = client
        self._chance = random.Random(seed)
        self._runs = runs

    def run(self):
        while not self.stopping.wait(0.01):
            if len(self.acknowledged) - len(self._runs.of_job) < BACKLOG:
                try:
                    self._dispatch_some()
                except queuety.DatabaseError:
                    time.sleep(0.1)  # not acknowledged, so it may or may not be there

    def _dispatch_some(self):
        client, chance = self._client, self._chance
        plain = client.batch(self._job() for _ in range(70))
        self.acknowledged.update(plain)
        self.acknowledged.update(client.batch(self._delayed() for _ in range(10)))
        self.acknowledged.update(client.batch(self._unique() for _ in range(10)))
        self.acknowledged.add(client.enqueue(self._job(), after=chance.sample(plain, 3)))
        for _ in range(3):
            self.acknowledged.add(client.chain([self._job() for _ in range(4)]).dispatch())

    def _job(self, **details):
        is_slow = self._chance.random() < 0.02  # so that a fault has something to hit
        return work.job(self._chance.uniform(0.05, 0.3) if is_slow else 0.0, **details)

    def _delayed(self):
        delay = self._chance.uniform(0.05, 1.0)
        return {"handler": self._job(not_before=time.monotonic() + delay), "delay": delay}

    def _unique(self):
        key = str(self._chance.randrange(100))
        return {"handler": self._job(key=key), "unique": key}
