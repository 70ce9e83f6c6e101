"""What a job can belong to."""

from enum import IntEnum


class Owner(IntEnum):
    """What a job is to its owner. The numbers are stored."""

    UNKNOWN = 0  # never stored. It stands for any number that a newer version has added
    BURIAL = 1  # a hook. It names an owner only if it needs that run's state
    SCHEDULE = 2
    BATCH = 3
    CALLBACK = 4  # of a batch
    STEP = 5  # of a workflow's run, as are the next three
    ITEM = 6
    CONDITION = 7
    UNDO = 8  # a compensation, or a handler of on_cancel
    WEBHOOK = 9  # a delivery

    @classmethod
    def _missing_(cls, value: object) -> "Owner":
        return cls.UNKNOWN


INTERNAL = frozenset({Owner.BURIAL, Owner.WEBHOOK})  # they have no hooks, and raise no events
OF_A_BATCH = frozenset({Owner.BATCH, Owner.CALLBACK})
OF_A_RUN = frozenset({Owner.STEP, Owner.ITEM, Owner.CONDITION, Owner.UNDO})
OF_A_STEP = OF_A_RUN - {Owner.UNDO}
CALLED_BY_OWNER = OF_A_RUN | {Owner.CALLBACK}  # with arguments of its choosing
