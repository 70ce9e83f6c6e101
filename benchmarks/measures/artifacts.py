"""A large artifact, written and read while other jobs are dispatched. `output` runs this."""

import hashlib
import importlib
import itertools
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import queuety

import report
from apps import probe
from measures import gauges
from trials import App, Figures, working

MEBIBYTES = 256
FILE = Path("large.bin")
IDLE_SECONDS = 1.0
PATIENCE = 300


def large_artifact(app: App, mebibytes: int) -> Figures:
    """The writing end is the whole worker, so that no copy can hide in its supervisor."""
    figures, numbers = {"file writing": _write_file(mebibytes)}, itertools.count(-1, -1)
    began = time.monotonic()
    with FILE.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    figures["file reading"] = time.monotonic() - began

    def beside(name: str, work: Callable[[], object]) -> object:
        with ThreadPoolExecutor(1) as thread:
            doing = thread.submit(work)
            waits = _starts(app, numbers, until=doing.done)
        figures.update({f"{name} p50": statistics.median(waits), f"{name} slowest": max(waits)})
        return doing.result()

    with working(app, processes=2) as (worker,), gauges.new_process() as reader:
        reader.submit(_load, app.__name__).result()
        _starts(app, numbers, until=lambda: True)  # until the worker is up
        beside("idle", lambda: time.sleep(IDLE_SECONDS))
        supervisor = psutil.Process(worker.pid)
        family = [supervisor, *supervisor.children(recursive=True)]
        with gauges.sampling(lambda: gauges.megabytes(*family)) as memory:
            handle = app.save.enqueue(FILE.name)
            pid, seconds = beside("writing", lambda: handle.wait(PATIENCE))
        if pid not in [it.pid for it in family]:
            raise AssertionError("the memory of the job's runner was not watched")
        figures |= {"writing": seconds, "writer before": memory[0], "writer peak": max(memory)}
        read, reading = beside("reading", reader.submit(_read, handle.id).result)
    if read != digest:
        raise AssertionError("the artifact differs from the file")
    figures |= reading
    extra = {it: figures[f"{it} peak"] - figures[f"{it} before"] for it in ("writer", "reader")}
    return figures | {f"{it} extra": extra[it] for it in extra}


def _write_file(mebibytes: int) -> float:
    """Of bytes that no database can compress. Return the seconds to write and sync them."""
    seconds = 0.0
    with FILE.open("wb", buffering=0) as file:
        for left in reversed(range(mebibytes)):
            part, began = os.urandom(1 << 20), time.monotonic()
            file.write(part)
            if not left:
                os.fsync(file.fileno())
            seconds += time.monotonic() - began
    return seconds


def _starts(app: App, numbers: Iterator[int], until: Callable[[], bool]) -> list[float]:
    """Milliseconds from dispatch to start, which include any wait to store the job."""
    pauses, waits = random.Random(1), []
    while not (waits and until()):
        number, sent = next(numbers), time.monotonic()
        app.send_each([number])
        waits.append(1000 * (probe.await_stamp(number, patience=PATIENCE) - sent))
        time.sleep(pauses.uniform(0, 0.02))
    return waits


def _load(app_name: str) -> None:
    """Or the reader's imports and its connection would count as the artifact's memory."""
    importlib.import_module(app_name)
    queuety.stats()


def _read(job_id: int) -> tuple[bytes, Figures]:
    process = psutil.Process()
    with gauges.sampling(lambda: gauges.megabytes(process)) as memory:
        began = time.monotonic()
        with queuety.find_job(job_id).open_artifact(FILE.name) as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        seconds = time.monotonic() - began
    return digest, {"reading": seconds, "reader before": memory[0], "reader peak": max(memory)}


def show(found: dict[str, Figures], mebibytes: int) -> None:
    report.against_baselines(
        f"An artifact of {mebibytes} MiB",
        found,
        ("The worker's memory before", "{:.0f} MB", "writer before", None),
        ("Its peak while it writes", "{:.0f} MB", "writer peak", "writer before"),
        ("So the writer's extra memory", "{:.0f} MB", "writer extra", None),
        ("The reader's memory before", "{:.0f} MB", "reader before", None),
        ("Its peak while it reads", "{:.0f} MB", "reader peak", "reader before"),
        ("So the reader's extra memory", "{:.0f} MB", "reader extra", None),
        ("To write and sync a plain file", "{:.2f} s", "file writing", None),
        ("To write the artifact", "{:.2f} s", "writing", "file writing"),
        ("To read and hash a plain file", "{:.2f} s", "file reading", None),
        ("To read and hash the artifact", "{:.2f} s", "reading", "file reading"),
        ("Other jobs' median start, when idle", "{:.1f} ms", "idle p50", None),
        ("The median during the write", "{:.1f} ms", "writing p50", "idle p50"),
        ("The median during the read", "{:.1f} ms", "reading p50", "idle p50"),
        ("Other jobs' slowest start, when idle", "{:.1f} ms", "idle slowest", None),
        ("The slowest during the write", "{:.1f} ms", "writing slowest", "idle slowest"),
        ("The slowest during the read", "{:.1f} ms", "reading slowest", "idle slowest"),
    )
    for store, it in found.items():
        for end in ("writer", "reader"):
            extra = it[f"{end} extra"]
            report.at_most(f"the {end}'s extra memory on {store}", extra, 64, "{:.0f} MB")
        # A job that had to wait for the whole artifact would take nearly as long as it did.
        share = it["writing slowest"] / 1000 / it["writing"]
        report.at_most(f"the slowest start against the write on {store}", share, 0.25, "{:.0%}")
