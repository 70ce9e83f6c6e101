"""The queuety command with one safeguard taken out, to show that the soak notices."""

import os
from unittest.mock import patch

from queuety.cli import main
from queuety.durable.output.write_log import WriteLog
from queuety.model.batches import BatchCounts
from queuety.model.limits.usage import Usage
from queuety.store.flow import debounce, sequence_order
from queuety.store.jobs import promotion, settlement
from queuety.store.output.chunks import ChunkWriter
from queuety.store.owners import cancel_and_wake
from queuety.store.steps import calls
from queuety.supervisor.maintenance.recovery import Recovery


def _whatever_the_claim(locked, outcomes):
    by_id = {outcome.job_id: outcome for outcome in outcomes}
    return [(job, by_id[job.id]) for job in locked]


def _freeing_every_dependent(tx, searched_until, promote_due=promotion.promote_due):
    tx.cursor.execute("UPDATE queuety_jobs SET state = 0 WHERE state = 2")
    return promote_due(tx, searched_until)


def _freeing_every_key(tx, searched_until, promote_due=promotion.promote_due):
    tx.cursor.execute(
        "DELETE FROM queuety_unique_keys WHERE unique_key IN (SELECT unique_key FROM queuety_jobs)"
    )
    return promote_due(tx, searched_until)


def _forgetting_callbacks(count, terms, take_due_callbacks=BatchCounts.take_due_callbacks):
    count.callbacks_sent = 0
    return take_due_callbacks(count, terms)


# Each replaces an attribute of a module or a class.
SABOTAGES = {
    "fencing": (settlement, "_still_claimed", _whatever_the_claim),
    "checkpoints": (calls, "_may_save", lambda job, call: True),
    "discarding": (ChunkWriter, "discard", lambda *_: []),
    "digests": (WriteLog, "passes_over", lambda *_: False),
    "recovery": (Recovery, "step", lambda self: 1.0),
    "keys": (promotion, "promote_due", _freeing_every_key),
    "order": (promotion, "promote_due", _freeing_every_dependent),
    "limits": (Usage, "obstacles", lambda self, job, holder=None: iter(())),
    "once": (BatchCounts, "take_due_callbacks", _forgetting_callbacks),
    "waking": (cancel_and_wake, "wake_due", lambda tx: 0),
    "sequences": (sequence_order, "screen", lambda *_: sequence_order.Screened(set(), set())),
    "replacing": (debounce, "_replace", lambda tx, pairs: None),
}

# Runners are new interpreters, so they import this as part of the app.
if safeguard := os.environ.get("SOAK_WITHOUT"):
    # Unlike an assignment, this raises if the attribute has been renamed.
    patch.object(*SABOTAGES[safeguard]).start()

if __name__ == "__main__":
    main()
