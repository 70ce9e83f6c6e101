"""The queuety command with one safeguard taken out, to show that the soak notices."""

import sys

from queuety.cli import main
from queuety.store import settlement
from queuety.worker.recovery import Recovery


def _whatever_the_claim(locked, outcomes):
    by_id = {outcome.job_id: outcome for outcome in outcomes}
    return [(job, by_id[job.id]) for job in locked]


if __name__ == "__main__":
    match sys.argv.pop(1):
        case "fencing":
            settlement._still_claimed = _whatever_the_claim
        case "recovery":
            Recovery.step = lambda self: 1.0
    main()
