"""How many jobs one transaction changes for the sake of a batch, a run or another job.

Whatever is beyond that is stored as unfinished, and workers go on with it.
"""

from dataclasses import dataclass

FOR_A_REQUEST = 20_000  # so nearly every cancellation is complete when its call returns
FOR_AN_EXCHANGE = 1000  # for which all the worker's runners may be waiting


@dataclass(slots=True)
class Quota:
    """What is left. Owned jobs and dependents count apart, so neither waits for the other."""

    owned_jobs: int = FOR_A_REQUEST
    dependents: int = FOR_A_REQUEST
    least_for_a_round: int = 1  # of cancelling dependents, so that the round trips are bounded too

    @classmethod
    def for_an_exchange(cls) -> "Quota":
        return cls(FOR_AN_EXCHANGE, FOR_AN_EXCHANGE, least_for_a_round=50)
