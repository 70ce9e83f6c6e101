"""An artifact on its way to the store, where it is kept in parts of one size."""

from msgspec import Struct

PART_BYTES = 512 << 10  # stored artifacts depend on it
MOST_ARTIFACTS = 1000  # of one job


class NewArtifact(Struct, frozen=True):
    job_id: int
    claim: int
    name: str
    content_type: str
