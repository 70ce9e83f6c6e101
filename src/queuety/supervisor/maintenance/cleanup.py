"""Work on any number of jobs, committed a page at a time so that nobody else waits long."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from queuety.model.jobs.states import State
from queuety.model.text import plural
from queuety.store import repairs
from queuety.store.db.database import Database, Work
from queuety.store.jobs import manual_actions, unique_keys
from queuety.store.limits import rate_events
from queuety.store.output import removal
from queuety.store.owners import cancel_and_wake, retention, webhooks
from queuety.store.reports import metrics
from queuety.store.steps import children
from queuety.supervisor.bad_rows import BadRows

T = TypeVar("T")
R = TypeVar("R")

log = logging.getLogger("queuety")

SELDOM_SECONDS = 60.0

_FOLD_SECONDS = 2.0
_SWEEP_SECONDS = 5.0
_QUIET_SECONDS = 10.0
_RARE_SECONDS = 3600.0
_LONGEST_REST = 0.05


class Purging:
    """Each step goes on from the last, so a batch or run that is kept is read once an hour."""

    def __init__(self, database: Database, older_than: float) -> None:
        self.purged = 0
        self.is_done = False
        self._database = database
        self._bad_rows = BadRows(database)
        self._older_than = older_than
        self._reached = retention.Positions()
        self._started_at = time.monotonic()

    def step(self) -> float:
        began = time.monotonic()
        if self.is_done and began - self._started_at >= _RARE_SECONDS:
            self._reached, self._started_at = retention.Positions(), began
        count, has_more_jobs = self._bad_rows.write(manual_actions.purge_page, self._older_than)
        self.purged += count
        self._reached, has_more = self._database.write(
            retention.purge_page, self._older_than, self._reached
        )
        self.is_done = not (has_more_jobs or has_more)
        return _QUIET_SECONDS if self.is_done else rest_after(began)


class ChildSweep:
    """Looks slowly for awaited jobs that SQL or a 0.1 worker has ended, and so told no parent."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._after = 0

    def step(self) -> float:
        found, self._after = self._database.read(children.unnoticed, self._after)
        if found:
            self._database.write(lambda tx: [children.ended(tx, *it) for it in found.items()])
        return 1.0 if self._after else _SWEEP_SECONDS


def purge(database: Database, older_than: float) -> int:
    purging = Purging(database, older_than)
    pause = purging.step()
    while not purging.is_done:
        time.sleep(pause)
        pause = purging.step()
    _remove_all_output(database)
    return purging.purged


def remove_output(database: Database) -> float:
    """One step of removing the streams and artifacts that nobody can find any more."""
    began = time.monotonic()
    has_more = database.read(removal.is_due) and database.write(removal.remove_page)
    return rest_after(began) if has_more else _QUIET_SECONDS


def _remove_all_output(database: Database) -> None:
    while (pause := remove_output(database)) < _QUIET_SECONDS:
        time.sleep(pause)


def purge_rate_events(database: Database) -> float:
    """One step of removing the starts and failures that have left every window."""
    began = time.monotonic()
    return (
        _QUIET_SECONDS
        if database.write(rate_events.purge_page) < rate_events.PAGE
        else rest_after(began)
    )


def fold_metrics(database: Database, days: float) -> float:
    """One step of folding, and of forgetting the minutes that are older than that."""
    began = time.monotonic()
    has_more = database.write(metrics.fold_page, days * 86400)
    return rest_after(began) if has_more else _FOLD_SECONDS


def cancel_stray_deliveries(database: Database) -> float:
    for webhook_id in database.read(webhooks.removed):
        database.write(cancel_and_wake.cancel_deliveries, webhook_id)
    return _QUIET_SECONDS


def end_undeliverable(database: Database) -> float:
    """One step. The pause that it returns is short if there may be more."""
    began, has_any = time.monotonic(), database.read(webhooks.every)
    changes = database.write(cancel_and_wake.end_undeliverable) if has_any else []
    for error, count in Counter(it.error for it in changes if it.state is State.BURIED).items():
        log.error("buried %s: %s", plural(count, "webhook message"), error)
    return rest_after(began) if changes else SELDOM_SECONDS


def purge_untaken_keys(database: Database) -> float:
    return 1.0 if database.write(unique_keys.purge_untaken) else _RARE_SECONDS


def retry_buried(database: Database) -> int:
    total, after = 0, 0
    while True:
        began = time.monotonic()
        retried, last = database.write(manual_actions.retry_page, after)
        total += retried
        if last is None:
            return total
        after = last
        time.sleep(rest_after(began))


def repair(database: Database) -> None:
    """Put right whatever still names or counts a job that was deleted with SQL."""
    if database.engine.has_gap_locks and database.borrowed_connection() is not None:
        return  # the caller's snapshot may lack jobs that exist
    for each in repairs.REPAIRS:
        if found := database.read(each.find):
            in_pages(database, each.apply, found, repairs.PAGE)
            log.warning("repaired: %s", each.describe(found))
    _remove_all_output(database)


def in_pages(
    database: Database,
    action: Work[[Sequence[T]], R],
    jobs: Sequence[T],
    size: int = manual_actions.PAGE,
) -> list[R]:
    """Act on the jobs in one transaction for each page, and return what each gave."""
    results = []
    for start in range(0, len(jobs), size):
        began = time.monotonic()
        results.append(database.write(action, jobs[start : start + size]))
        time.sleep(rest_after(began))
    return results


def rest_after(began: float) -> float:
    """As long as the page took, so that on SQLite everyone else gets the lock too."""
    return min(time.monotonic() - began, _LONGEST_REST)
