"""Type checkers see a job's signature through every way of dispatching it."""

import re
import subprocess
import sys
from pathlib import Path

PROGRAM = """
from dataclasses import dataclass
import queuety

@dataclass
class Import(queuety.Job):
    supplier: int
    tries = 5
    def handle(self) -> None: ...

@queuety.task(queue="media")
def resize(path: str, width: int = 640) -> str:
    return path

name: str = resize("a.png")
job_id: int = Import.dispatch(7).on_queue("a").delay(3).id()
Import.dispatch_if(True, supplier=7)
resize.dispatch_unless(False, "a.png", width=1)
queuety.enqueue(resize.job("a.png"), unique=True, after=[job_id])
queuety.batch([Import(1), {"handler": "a"}])
Import.dispatch("seven")  # wrong
Import.dispatch_if(True)  # wrong
Import.dispatch_unless(True, vendor=7)  # wrong
resize.dispatch(1)  # wrong
resize.dispatch_if(True, "a.png", width="wide")  # wrong
resize.job()  # wrong
resize.dispatch("a.png").dealy(3)  # wrong
queuety.enqueue(Import(1), qeue="a")  # wrong
"""


def test_mypy_refuses_the_wrong_calls_and_only_those():
    Path("program.py").write_text(PROGRAM)
    cache = Path(__file__).parents[2] / ".mypy_cache"
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, "program.py"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    refused = {int(line) for line in re.findall(r"program.py:(\d+): error", output)}
    wrong = {n for n, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert refused == wrong, output
