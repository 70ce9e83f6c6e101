"""Running one trial: one queue, on an empty store, in a process of its own."""

import importlib
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from stores import Stores

K = TypeVar("K", bound=Hashable)
App = ModuleType  # one of `apps`
Figures = dict[str, float]


@dataclass(frozen=True)
class System:
    name: str
    store: str
    backlog: int  # enough to keep it busy for a few seconds

    def __str__(self) -> str:
        return f"{self.name} on {self.store}"


OURS = SQLITE, POSTGRES, MARIADB = [
    System("Queuety", store, 100_000) for store in ("SQLite", "PostgreSQL", "MariaDB")
]
PEERS = HUEY, PGQUEUER, PROCRASTINATE, DRAMATIQ, CELERY = [
    System("Huey", "SQLite", 10_000),
    System("PgQueuer", "PostgreSQL", 100_000),
    System("Procrastinate", "PostgreSQL", 3_000),
    System("Dramatiq", "Redis", 20_000),
    System("Celery", "Redis", 5_000),
]
PGQUEUER_SHORT = System("PgQueuer", "PostgreSQL", 20_000)  # it can be quicker on this one


@dataclass
class Bench:
    stores: Stores
    runs: int
    scale: float
    chart: Path | None

    def sized(self, jobs: int) -> int:
        return max(round(jobs * self.scale), 10)

    def trial(self, system: System, measure: Callable[..., Figures], *arguments: Any) -> Figures:
        """Call `measure(app, *arguments)`."""
        with (
            tempfile.TemporaryDirectory() as folder,
            self.stores.empty(system.store, Path(folder)) as url,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            figures = process.submit(_run, system, url, folder, measure, arguments).result()
        shown = ", ".join(f"{name} {value:,.6g}" for name, value in figures.items())
        print(f"  {system}: {measure.__name__}{arguments}: {shown}", file=sys.stderr)
        return figures

    def medians(self, trials: Mapping[K, tuple[Any, ...]]) -> dict[K, Figures]:
        """The trials take turns, so that a slow spell of the machine falls on all of them."""
        runs = [{key: self.trial(*it) for key, it in trials.items()} for _ in range(self.runs)]
        return {key: medians([run[key] for run in runs]) for key in trials}


def medians(runs: list[Figures]) -> Figures:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


@contextmanager
def working(app: App, processes: int, *flags: str) -> Iterator[list[subprocess.Popen[bytes]]]:
    with Path("workers.log").open("w") as log:
        started = [
            subprocess.Popen([*command, *flags], stdout=log, stderr=log, start_new_session=True)
            for command in app.workers(processes)
        ]
    try:
        yield started
    except BaseException:
        print(Path("workers.log").read_text()[-2000:], file=sys.stderr)
        raise
    finally:
        for worker in started:
            worker.terminate()
            with suppress(subprocess.TimeoutExpired):
                worker.wait(2)
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()


def _run(
    system: System,
    url: str,
    folder: str,
    measure: Callable[..., Figures],
    arguments: tuple[Any, ...],
) -> Figures:
    os.chdir(folder)
    os.environ["BENCH_URL"] = url
    app = importlib.import_module(f"apps.{system.name.lower()}_app")
    app.install()
    return measure(app, *arguments)
