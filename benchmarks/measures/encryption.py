"""What encryption costs a drain."""

import os

import queuety
from queuety.model.encryption import new_key

from measures.drain import compare_drains, drain
from trials import App, Bench, Figures


def encrypted(app: App, jobs: int, processes: int) -> Figures:
    os.environ["QUEUETY_ENCRYPTION_KEYS"] = key = new_key()  # for the workers
    queuety.configure(encryption_keys=key)
    figures = drain(app, jobs, processes)
    queuety.configure(encryption_keys=new_key())
    assert "encrypted with the key" in str(queuety.list_jobs(limit=1)[0].payload)
    return figures


def run(bench: Bench) -> None:
    ways = {"Plain": drain, "Encrypted": encrypted}
    compare_drains(bench, ways, costly=encrypted, feature="encryption", target=0.7)
