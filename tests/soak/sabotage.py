"""The queuety command with one safeguard taken out, to show that the soak notices."""

import sys

from queuety.cli import main
from queuety.model.batches import Count
from queuety.model.tally import Tally
from queuety.store import claims, compositions, settlement, uniqueness
from queuety.worker.recovery import Recovery


def _whatever_the_claim(locked, outcomes):
    by_id = {outcome.job_id: outcome for outcome in outcomes}
    return [(job, by_id[job.id]) for job in locked]


def _freeing_every_dependent(tx, promote_due=claims.promote_due):
    tx.cursor.execute("UPDATE queuety_jobs SET state = 0 WHERE state = 2")
    return promote_due(tx)


def _forgetting_moments(count, terms, pass_moments=Count.pass_moments):
    count.moments_past = 0
    return pass_moments(count, terms)


if __name__ == "__main__":
    match sys.argv.pop(1):
        case "fencing":
            settlement._still_claimed = _whatever_the_claim
        case "recovery":
            Recovery.step = lambda self: 1.0
        case "keys":
            uniqueness._freed_keys = lambda changes: {}
        case "order":
            claims.promote_due = _freeing_every_dependent
        case "limits":
            Tally.obstacles = lambda self, job: iter(())
        case "once":
            Count.pass_moments = _forgetting_moments
        case "waking":
            compositions.wake_due = lambda tx: 0
    main()
