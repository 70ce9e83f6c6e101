"""Asking the database and the operating system what a trial has used."""

import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from support.databases import connect, run


def new_process() -> ProcessPoolExecutor:
    """It has none of this one's connections or memory."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@contextmanager
def sampling(read: Callable[[], float], every: float = 0.01) -> Iterator[list[float]]:
    """The first sample is from before the block, and the last from after it."""
    samples, is_over = [read()], threading.Event()

    def sample() -> None:
        while not is_over.wait(every):
            samples.append(read())
        samples.append(read())

    with ThreadPoolExecutor(1) as thread:
        sampler = thread.submit(sample)
        try:
            yield samples
        finally:
            is_over.set()
        sampler.result()


def megabytes(*processes: psutil.Process) -> float:
    return sum(it.memory_info().rss for it in processes) / 1e6


def connections(process: psutil.Process) -> int:
    """How many it has open to the database."""
    if file := _sqlite_file():
        return sum(it.path == str(file) for it in process.open_files())
    port = urlsplit(os.environ["BENCH_URL"]).port
    return sum(bool(it.raddr) and it.raddr.port == port for it in process.net_connections("tcp"))


def commits() -> int:
    """The database's own running count of the transactions that have written."""
    if file := _sqlite_file():
        return _commits_in_log(file)
    with closing(connect(url := os.environ["BENCH_URL"], autocommit=True)) as connection:
        if url.startswith("postgres"):  # only a transaction that writes is given an id
            query = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text"
        else:
            run(connection, "SET GLOBAL innodb_monitor_enable = 'trx_rw_commits'")
            query = (
                "SELECT count FROM information_schema.innodb_metrics WHERE name = 'trx_rw_commits'"
            )
        return int(run(connection, query)[0][0])


def _commits_in_log(file: Path) -> int:
    """`iChange`, in the header of the log's index. It lasts while any connection is open."""
    # In another process, since closing the file here would drop our connections' locks on it.
    header = subprocess.check_output(["head", "-c", "12", f"{file}-shm"])
    return int.from_bytes(header[8:], sys.byteorder)


def _sqlite_file() -> Path | None:
    url = os.environ["BENCH_URL"]
    return Path(url.removeprefix("sqlite:///")).resolve() if url.startswith("sqlite") else None
