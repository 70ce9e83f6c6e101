"""What encryption costs a drain."""

import os

import queuety
from queuety.model.encryption import new_key

import report
from measures.drain import drain
from trials import OURS, App, Bench, Figures


def encrypted(app: App, jobs: int, processes: int) -> Figures:
    os.environ["QUEUETY_ENCRYPTION_KEYS"] = key = new_key()  # for the workers
    queuety.configure(encryption_keys=key)
    figures = drain(app, jobs, processes)
    queuety.configure(encryption_keys=new_key())
    assert "encrypted with the key" in str(queuety.list_jobs(limit=1)[0].payload)
    return figures


def run(bench: Bench) -> None:
    ways = (drain, encrypted)
    found = bench.medians(
        {(it, way): (it, way, bench.sized(it.backlog), 2) for it in OURS for way in ways}
    )
    report.table(
        ["Jobs a second", "Plain", "Encrypted"],
        ([it, *(f"{found[it, way]['rate']:,.0f}" for way in ways)] for it in OURS),
    )
    for it in OURS:
        share = found[it, encrypted]["rate"] / found[it, drain]["rate"]
        report.at_least(f"the rate with encryption on {it.store}", share, 0.7, "{:.0%}")
