"""Put jobs through each database while runners, supervisors and the server are killed or frozen."""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, chdir, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from support.databases import SQLiteDatabase
from support.processes import Processes
from support.servers import MySQL, PostgreSQL

import queuety
from soak import compositions, flow, steps
from soak.audit import miscounts, problems
from soak.faults import Havoc, Workers
from soak.producer import Producer
from soak.runs import Runs
from soak.sabotage import SABOTAGES
from soak.upgrade import Upgrade, UpgradedProducer

SERVERS = {"postgres": PostgreSQL, "mysql": MySQL}
REPORT_SECONDS = 120
STALL_SECONDS = 10  # with no job ending, after the last fault, before the rest count as stuck
HANDED_BACK_SECONDS = 30  # how long a job waits after a released worker has left it for another


class Soak:
    def __init__(self, engine, options, cleanup):
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        cleanup.enter_context(chdir(folder))
        database = self.database = _new_database(engine, folder, cleanup)
        database.execute(steps.PAYMENTS)
        os.environ["QUEUETY_DATABASE_URL"] = database.url
        self.client = cleanup.enter_context(queuety.Queuety())
        if not options.upgrade:  # or the release makes the tables, and a new worker migrates them
            self.client.migrate()
        cleanup.callback(_quietly, (processes := Processes(folder)).end)
        self.options = options
        self.runs = Runs()
        self.workers = Workers(processes, options.without, options.concurrency, options.upgrade)
        self.havoc = Havoc(database, self.workers, self.runs, options.seed, options.without)
        if options.upgrade:
            self.producer = UpgradedProducer(self.client, options.seed, self.runs, processes)
            self.upgrade = Upgrade(self.workers, self.producer, self.havoc, self.runs)
        else:
            self.producer, self.upgrade = Producer(self.client, options.seed, self.runs), None
        cleanup.callback(self.producer.stopping.set)

    def run(self):
        """Return what went wrong."""
        self.producer.start()
        deadline = time.monotonic() + self.options.seconds
        report_at = time.monotonic() + REPORT_SECONDS
        while not self._has_had_enough() and time.monotonic() < deadline:
            if time.monotonic() > report_at:
                print(f"  {self._progress():.0%} so far", flush=True)
                report_at += REPORT_SECONDS
            self._tick()
            if not (self.options.spread and self._has_faults_to_spare()):
                self.havoc.strike_if_due()
            if self.upgrade:
                self.upgrade.step_if_due(self._progress())
        self.producer.stopping.set()
        self._let_it_finish()
        self.jobs = {job.id: job for job in self.client.list_jobs(limit=10**9)}
        durable = {it.id: it for it in self.jobs.values() if steps.is_durable(it)}
        return [
            *([] if self._has_had_enough() else ["too few jobs or faults in the time allowed"]),
            *(self.upgrade.problems() if self.upgrade else []),
            *(f"a supervisor died by itself: {output}" for output in self.workers.deaths),
            *(
                f"swallowed: a duplicate of job {it}, which was over"
                for it in self.producer.swallowed
            ),
            *miscounts(self.client, self.jobs),
            *compositions.problems(self.client, self.jobs, self.runs.of_job, self.producer),
            *steps.problems(
                self.client,
                self.database,
                durable,
                self.runs,
                self.producer,
                self.havoc.faults,
            ),
            *problems(
                {it.id: it for it in self.jobs.values() if it.id not in durable},
                self.runs.of_job,
                self.producer,
                self.havoc.faults,
                self.options.concurrency,
            ),
        ]

    def summary(self):
        hits = Counter(fault.kind for fault in self.havoc.hits())
        repeats = sum(len(runs) - 1 for runs in self.runs.of_job.values())
        released = sum(it.is_release for runs in self.runs.of_job.values() for it in runs)
        return (
            f"{len(self.jobs):,} jobs, {len(self.producer.batch_ids):,} batches, "
            f"{sum(map(flow.has_expired, self.jobs.values())):,} expired, "
            f"{len(self.producer.run_ids):,} workflows, "
            f"{len(self.producer.durable_ids):,} with steps, {len(self.havoc.faults)} faults, "
            f"{hits.total()} of them on a running job, {repeats:,} repeated runs, "
            f"{sum(len(it) - 1 for it in self.runs.of_step.values() if it):,} steps cut short\n  "
            + ", ".join(f"{kind} {count}" for kind, count in sorted(hits.items()))
            + (f"\n  {released:,} runs were on the release" if self.upgrade else "")
        )

    def _has_had_enough(self):
        has_every_kind = {fault.kind for fault in self.havoc.hits()} == set(self.havoc.kinds)
        is_upgrading = self.upgrade and not self.upgrade.is_over()
        return self._progress() == 1 and has_every_kind and not is_upgrading

    def _has_faults_to_spare(self):
        """Until there are enough jobs. From then on, more may be needed to have had every kind."""
        share = len(self.runs.of_job) / self.options.jobs
        return len(self.havoc.hits()) > share * self.options.hits and share < 1

    def _progress(self):
        """From 0 to 1, by the jobs or by the hits, whichever is behind."""
        jobs, hits = len(self.runs.of_job), len(self.havoc.hits())
        pairs = (jobs, self.options.jobs), (hits, self.options.hits)
        return min(1 if done >= wanted else done / wanted for done, wanted in pairs)

    def _tick(self):
        time.sleep(0.02)
        self.workers.replace_the_dead()
        self.runs.catch_up()
        return self.havoc.thaw_what_is_due()

    def _let_it_finish(self):
        while not self._tick() or self.producer.is_alive():
            pass
        counts, moved_at = None, time.monotonic()
        patience = STALL_SECONDS + (HANDED_BACK_SECONDS if self.upgrade else 0)
        while time.monotonic() < moved_at + patience:
            time.sleep(0.5)
            if counts != (counts := self.client.stats()):
                moved_at = time.monotonic()
            self._tick()
            if not counts["pending"] + counts["processing"] and self._runs_have_finished():
                return

    def _runs_have_finished(self):
        return all(run.finished_at for run in compositions.all_runs(self.client))


def _new_database(engine, folder, cleanup):
    if engine == "sqlite":
        return SQLiteDatabase(folder)
    server = SERVERS[engine]()
    cleanup.callback(server.remove)
    return server.new_database()


def _quietly(action):
    with redirect_stdout(None):
        action()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", action="append", choices=["sqlite", *SERVERS])
    parser.add_argument("--jobs", type=int, default=100_000, help="at least this many")
    parser.add_argument("--hits", type=int, default=100, help="faults that must hit a running job")
    parser.add_argument("--spread", action="store_true", help="no more hits than that, evenly")
    parser.add_argument("--seconds", type=int, default=900, help="the limit for each database")
    parser.add_argument("--concurrency", type=int, default=1, help="each runner's slots")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--upgrade", action="store_true", help="from the release, midway")
    parser.add_argument("--without", choices=SABOTAGES, help="to see it fail")
    options = parser.parse_args()
    if options.without == "replacing":  # which the producer does, and not a worker
        patch.object(*SABOTAGES[options.without]).start()
    failed = False
    for engine in options.engine or ["sqlite", *SERVERS]:
        began = time.monotonic()
        with ExitStack() as cleanup:
            soak = Soak(engine, options, cleanup)
            found = soak.run()
        print(f"{engine}, seed {options.seed}, {time.monotonic() - began:.0f} s: {soak.summary()}")
        kinds = Counter(problem.partition(":")[0] for problem in found)
        print(
            f"  FAILED: {dict(kinds)}" if found else "  ok", *found[:10], sep="\n    ", flush=True
        )
        failed |= bool(found)
    sys.exit(failed)


main()
