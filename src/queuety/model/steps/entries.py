"""What a checkpoint says. Rows are only added, so a step's latest entry is the one that holds."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from queuety.model.hashing import hex_digest
from queuety.model.jobs.payload_notes import Note


class Kind(StrEnum):
    STEP = "step"
    SLEEP = "sleep"
    SIGNAL = "signal"
    SPAWN = "spawn"
    GATHER = "gather"
    DISPATCHES = "dispatches"  # made outside any step
    WRITES = "writes"  # likewise: of chunks, spending and artifacts
    RESTART = "restart"  # the first entry after one


class Stage(StrEnum):
    DONE = "done"  # with a result, or with an error that the job caught
    WAITING = "waiting"  # a step waits for its next try. A sleep stays so, and ends by the clock
    FAILED = "failed"  # with an error that ended its attempt, so it is only shown


class SavedValue(Struct, array_like=True, omit_defaults=True):
    kind: str  # a class, as an error's are named, or a word for one that is made another way
    data: Any = None
    parts: "list[SavedValue]" = []


class SavedError(Struct, omit_defaults=True):
    classes: list[str]  # its own and then its bases, each as "module:QualifiedName"
    text: str  # as people are shown it
    arguments: list[SavedValue] = []
    attributes: dict[str, SavedValue] = {}
    cause: "SavedError | None" = None
    members: "list[SavedError]" = []  # of a group


class Entry(Struct, omit_defaults=True, forbid_unknown_fields=True):
    kind: Kind
    base: str = ""  # the name in the code
    suffix: str = ""  # its key, and its count
    place: int = 0  # how many steps and waits the job had passed
    is_inserted: bool = False  # by a deploy, ahead of saved ones, so it shares the next one's place
    stage: Stage = Stage.DONE
    arguments: dict[str, str] = {}  # their fingerprints
    module: str = ""  # of a step that is named after its function
    subjects: list[str] = []  # the names of a wait's signals, or of a gather's jobs
    note: Note | None = None  # about its result
    error: SavedError | None = None
    until: int | None = None  # of a wait
    tries: int = 0  # that have failed
    signal: tuple[str, int] | None = None  # its name, and when it was sent
    job_ids: list[int] = []  # of children
    answers: list[tuple[int, int]] = []  # of a gather: each item's position, and its ending's id
    has_buried: bool = False  # the job, so any later attempt was asked for by hand
    in_place_of: str | None = None  # the saved step that it did not match
    restarts: int = 0

    @property
    def name(self) -> str:
        return self.base + self.suffix


def wait_id_of(name: str, restarts: int) -> str:
    """Names come round again after a restart, and a name may have users' data in it."""
    return hex_digest(f"{restarts} {name}".encode(), 8)
