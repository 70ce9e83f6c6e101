"""Removing the throttles and kept keys that have ended, and finding jobs that wait for nothing."""

from itertools import islice

from queuety.model.limits.limit import ID_LENGTH
from queuety.model.limits.wait_list_review import NO_DEMAND
from queuety.store.db.database import Database
from queuety.store.db.transaction import Transaction
from queuety.store.flow import fair_wait_lists, gaps, sequence_order, throttles
from queuety.store.flow.lines import OF_QUEUES, OF_WAIT_LISTS, Lines
from queuety.store.jobs import unique_keys
from queuety.store.limits import rechecks, wait_list_review
from queuety.supervisor.bad_rows import BadRows

_QUIET_SECONDS = 5.0
_BUSY_SECONDS = 0.05
_SWEEP_SECONDS = 0.5  # between pages of sequences or keys, of which there may be millions
_LINES_AT_ONCE = 10


class FlowUpkeep:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._bad_rows = BadRows(database)
        self._after_sequence = self._after_line = ""
        self._after_key: dict[Lines, int] = {}

    def purge(self) -> float:
        return _BUSY_SECONDS if self._database.write(_purge_page) else 2 * _QUIET_SECONDS

    def sweep_sequences(self) -> float:
        stuck, last = self._database.read(sequence_order.stuck_after, self._after_sequence)
        if stuck:
            self._database.write(rechecks.add_now, stuck)
        self._after_sequence = last or ""
        return _SWEEP_SECONDS if last else _QUIET_SECONDS

    def sweep_wait_lists(self) -> float:
        """A 0.1 worker cannot see their lines, and removes their rechecks, so this adds none."""
        stuck, self._after_line = self._database.read(_stuck_limits, self._after_line)
        if stuck:
            self._bad_rows.write(_review, set(stuck))
        return _SWEEP_SECONDS if self._after_line else _QUIET_SECONDS

    def sweep_keys(self) -> float:
        for lines in (OF_QUEUES, OF_WAIT_LISTS):
            after = self._after_key.pop(lines, -1)
            key_ids, last = self._database.read(gaps.keys_after, lines, after)
            for key_id in key_ids:
                self._database.write(gaps.close, lines, key_id)
            if last is not None:
                self._after_key[lines] = last
        return _SWEEP_SECONDS if self._after_key else _QUIET_SECONDS


def _purge_page(tx: Transaction) -> bool:
    """Return whether there may be more."""
    has_more = throttles.purge_page(tx) == throttles.PAGE
    return unique_keys.purge_no_longer_kept(tx) == unique_keys.PAGE or has_more


def _review(tx: Transaction, limit_ids: set[str]) -> None:
    wait_list_review.review(tx, set(), limit_ids, NO_DEMAND)


def _stuck_limits(tx: Transaction, after: str) -> tuple[list[str], str]:
    """Among those of the next lines. Also where to go on from."""
    firsts = list(islice(fair_wait_lists.first_of_each(tx, after), _LINES_AT_ONCE))
    limit_ids = {job.wait_list[:ID_LENGTH] for job in firsts if not job.is_ready}
    stuck = [it for it in limit_ids if wait_list_review.would_release(tx, it)]
    return stuck, firsts[-1].wait_list if len(firsts) == _LINES_AT_ONCE else ""
