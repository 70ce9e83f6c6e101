"""The times that follow from a worker's `stale_timeout`."""

_MISSED_BEFORE_DOUBT = 4
_SHORTEST_DOUBT = 3.0  # a busy machine or database delays a heartbeat by less


def probation_for(stale_timeout: float) -> float:
    """How long a silent worker is watched, beyond its stale timeout, before it counts as dead."""
    return min(max(stale_timeout / 10, 1.0), 10.0)


def interval_for(stale_timeout: float) -> float:
    """Between heartbeats. It is not stored, so readers assume it of every version's workers."""
    return min(stale_timeout / 6, probation_for(stale_timeout) / 3)


def doubt_after(stale_timeout: float) -> float:
    """The silence after which people are told that a worker may be dead. Recovery ignores it."""
    missed = _MISSED_BEFORE_DOUBT * interval_for(stale_timeout)
    return min(max(missed, _SHORTEST_DOUBT), stale_timeout)
