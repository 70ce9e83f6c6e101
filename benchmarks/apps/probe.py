"""What every queue's job does: nothing, unless its number is negative. Then it notes the time."""

import time
from pathlib import Path

LOG = Path("stamps")


def run(number: int) -> None:
    if number < 0:
        now = time.monotonic()
        with LOG.open("a") as log:
            log.write(f"{number} {now}\n")


def await_stamp(number: int, every: float = 0.02, patience: float = 900) -> float:
    """When the job with this number started."""
    give_up_at = time.monotonic() + patience
    while time.monotonic() < give_up_at:
        time.sleep(every)
        lines = LOG.read_text().split("\n")[:-1] if LOG.exists() else []
        if at := dict(map(str.split, lines)).get(str(number)):
            return float(at)
    raise TimeoutError(f"job {number} has not started after {patience} s")
