"""Keeping the size of one read or write near a limit."""

from collections.abc import Iterable
from itertools import accumulate, takewhile


def count_within(sizes: Iterable[int], most: int) -> int:
    """How many to take. The last may pass the limit, so that a large one is not left for ever."""
    totals_before = [*accumulate(sizes, initial=0)][:-1]
    return len([*takewhile(lambda total: total < most, totals_before)])
