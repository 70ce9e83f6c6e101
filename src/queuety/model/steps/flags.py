"""The bits of a job's `step_flags`, by which a job with no steps or output costs no statement.

They are stored. They are plain numbers, since they are tested for every job.
"""

HAS_CHECKPOINTS = 1
HAS_SAVED = 2  # more than a note of a failure, so it counts as started
HAS_CHILDREN = 4
HAS_SIGNALS = 8
IS_AWAITED = 16  # it is some job's child
HAS_OUTPUT = 32  # a row in `outputs`
HAS_SPENT = 64

HAS_EARLIER_WORK = HAS_CHECKPOINTS | HAS_OUTPUT | HAS_SPENT  # for an attempt to read as it begins
