"""Running the workers, and doing them harm."""

import math
import os
import random
import signal
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass

from support import release
from support.processes import is_alive

SUPERVISORS = 3
DECK = [
    *["kill runner"] * 5,
    *["freeze runner"] * 3,
    *["kill supervisor"] * 2,
    *["pause supervisor", "freeze supervisor", "freeze server", "kill server"],
]


@dataclass
class Fault:
    kind: str
    pid: int | None  # None for the server
    began: float
    ended: float = math.inf
    hit: tuple = ()  # the runs that were in progress there


class Workers:
    def __init__(self, processes, without, slots, begins_released):
        self.deaths = []  # that no fault caused
        self._processes = processes
        self._slots = slots
        self._without = without
        self._released_places = set(range(SUPERVISORS) if begins_released else ())
        self._retiring = set()  # released supervisors that were told to stop
        self.supervisors = [self._start(place) for place in range(SUPERVISORS)]

    def upgrade(self, place):
        """Stop it gracefully. Its replacement has today's code."""
        self._released_places.remove(place)
        self._retiring.add(self.supervisors[place])
        self.supervisors[place].signal(signal.SIGTERM)

    def is_upgraded(self, place):
        supervisor = self.supervisors[place]
        return supervisor not in self._retiring and "jobs: " in supervisor.output

    def replace_the_dead(self):
        for place, supervisor in enumerate(self.supervisors):
            if not supervisor.is_running:
                expected = [-signal.SIGKILL, *([0] if supervisor in self._retiring else [])]
                # One that starts while the server is away exits, as it should.
                if supervisor.wait() not in expected and "jobs: " in supervisor.output:
                    self.deaths.append(supervisor.output[-2000:])
                self.supervisors[place] = self._start(place)

    def _start(self, place):
        module, app = "queuety", "soak.compositions"
        env = {"QUEUETY_STALE_TIMEOUT": "2", "QUEUETY_KILL_GRACE": "0.2"}
        if place in self._released_places:
            env |= release.environment()
        elif self._without:
            module, app = "soak.sabotage", f"{app},soak.sabotage"
            env["SOAK_WITHOUT"] = self._without
        options = f"--app={app}", "--workers=2", f"--concurrency={self._slots}"
        return self._processes.start(sys.executable, "-m", module, "work", *options, **env)


class Havoc:
    def __init__(self, database, workers, runs, seed, without):
        self.faults = []
        self.kinds = [it for it in DECK if database.server or it != "kill server"]
        if without == "checkpoints":  # only this fault lets a step end after its job has moved on
            self.kinds = ["freeze supervisor"]
        self._database, self._workers, self._runs = database, workers, runs
        self._chance = random.Random(seed)
        # Each of these safeguards shows on one kind of run, so the other kind is spared.
        self._spares_steps = {"fencing": True, "checkpoints": False, "discarding": False}.get(
            without
        )
        self._deck = []
        self._frozen = {}  # by pid: the fault, and when to end it at the latest
        self._next_at = 0.0

    def hits(self):
        return [fault for fault in self.faults if fault.hit]

    def strike_if_due(self):
        if time.monotonic() < self._next_at or not (running := self._running()):
            return
        if self._spares_steps is False and self._frozen:  # or nobody is left to take the job over
            return
        self._deck = self._deck or self._chance.sample(self.kinds, len(self.kinds))
        verb, target = (kind := self._deck.pop()).split()
        if target == "server":
            self._strike_server(kind)
        else:
            self._strike(kind, verb, getattr(self._chance.choice(running), target))
        if kind not in {fault.kind for fault in self.hits()}:
            self._deck.append(kind)  # it has never hit a job, so it gets another go
        self._next_at = time.monotonic() + self._chance.uniform(0.2, 0.9)

    def thaw_what_is_due(self):
        for pid, (fault, until) in list(self._frozen.items()):
            if time.monotonic() > until or self._was_overtaken(fault):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)
                fault.ended = time.monotonic()
                del self._frozen[pid]
        return not self._frozen

    def _running(self):
        """The runs in progress on healthy workers."""
        running = {it.pid for it in self._workers.supervisors if it.is_running}
        healthy = running - self._frozen.keys()
        return [
            run
            for run in self._runs.unfinished.values()
            if run.supervisor in healthy and (run.attempt == 0) is not self._spares_steps
            if run.runner not in self._frozen and is_alive(run.runner)
        ]

    def _strike(self, kind, verb, pid):
        candidates = [run for run in self._running() if pid in (run.runner, run.supervisor)]
        with suppress(ProcessLookupError):
            began = time.monotonic()  # its job may be running elsewhere before we are back
            os.kill(pid, signal.SIGKILL if verb == "kill" else signal.SIGSTOP)
            fault = self._record(kind, pid, candidates)
            fault.began = began
            if verb != "kill":
                seconds = 8 if kind == "freeze supervisor" else self._chance.uniform(0.2, 4)
                self._frozen[pid] = (fault, fault.began + seconds)

    def _strike_server(self, kind):
        server, seconds = self._database.server, self._chance.uniform(0.2, 3.5)
        self._runs.catch_up()
        candidates = self._running()
        if server is None:  # the nearest that SQLite comes to it
            with closing(self._database.connect()) as connection, suppress(connection.Error):
                connection.execute("PRAGMA busy_timeout = 500")
                connection.execute("BEGIN IMMEDIATE")
                self._record(kind, None, candidates)
                time.sleep(seconds)
            return
        server.signal(signal.SIGKILL if kind == "kill server" else signal.SIGSTOP)
        self._record(kind, None, candidates)
        time.sleep(seconds)
        server.restart() if kind == "kill server" else server.signal(signal.SIGCONT)

    def _record(self, kind, pid, candidates):
        now = time.monotonic()
        self._runs.catch_up()
        fault = Fault(kind, pid, now, hit=tuple(run for run in candidates if run.ended > now))
        self.faults.append(fault)
        return fault

    def _was_overtaken(self, fault):
        """Whether a frozen supervisor's jobs are done elsewhere, so that its results are late."""
        reruns = [self._runs.latest[run.job] for run in fault.hit]
        done = (it.supervisor != fault.pid and it.ended < time.monotonic() - 0.5 for it in reruns)
        return fault.kind == "freeze supervisor" and bool(reruns) and all(done)
