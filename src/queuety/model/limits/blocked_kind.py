"""Blocked jobs whose limits came from the code, and whether the code still gives them those."""

from msgspec import Struct, json

from queuety.model.flow.throttles import without_throttle
from queuety.model.hashing import hex_digest
from queuety.model.limits.limit import without_skipping
from queuety.model.options import Options, dispatched_options, resolve


class BlockedKind(Struct, frozen=True):
    """Jobs that are so alike that one of them can stand for all."""

    queue: str
    handler: str
    given: Options  # the limits of the dispatch
    limits: bytes

    @property
    def digest(self) -> str:
        return hex_digest(json.encode(self), 8)

    @property
    def dispatched_limits(self) -> bytes | None:
        return resolve(self.handler, self.given, None).template.limits

    def has_limits(self, limits: bytes | None) -> bool:
        """A job no longer skips once it has started, and may be throttled. Neither is the code."""
        own = without_throttle(without_skipping(self.limits), self.handler)
        return own == (limits and without_skipping(limits))


def kind_of(queue: str, handler: str, options: bytes | None, limits: bytes) -> BlockedKind:
    every = dispatched_options(options)
    given = Options(
        rate_limit=every.rate_limit,
        concurrency_group=every.concurrency_group,
        concurrency_limit=every.concurrency_limit,
        cost_units=every.cost_units,
        more_limits=every.more_limits,
    )
    return BlockedKind(queue, handler, given, limits)
