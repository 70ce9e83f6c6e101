"""Counting the rows that need each key, and rotating them, in a transaction for each page."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from queuety.model.errors import SettingsError
from queuety.store.db.database import Database
from queuety.store.encryption import rotation
from queuety.store.encryption.encrypted_rows import KINDS, EncryptedTable
from queuety.store.jobs import keyed_hashes
from queuety.store.workflows.encryption_check import has_old_worker
from queuety.supervisor.maintenance.cleanup import rest_after

Progress = Callable[[str, int, int], None]  # the kind of row, how many were read, and of how many

_MOST_PASSES = 5
_SECONDS_BETWEEN_PASSES = 1.0


@dataclass
class Rotated:
    done: int = 0
    left: int = 0  # rows that the last pass still found with another key
    problems: dict[tuple[str, int], str] = field(default_factory=dict)  # by kind of row, and id


def rows_by_key(database: Database) -> tuple[dict[str | None, Counter[str]], int]:
    """None stands for plain rows. The number is of those that are damaged."""
    counts: dict[str | None, Counter[str]] = {}
    unreadable = 0
    for kind in KINDS:
        for page in _pages(database, kind):
            for key in (key for keys in page.keys.values() for key in keys):
                counts.setdefault(key, Counter())[kind.name] += 1
            unreadable += len(page.unreadable)
    return counts, unreadable


def rotate(database: Database, progress: Progress) -> Rotated:
    """Only a pass that finds nothing shows that it is over, since workers copy values meanwhile."""
    if not database.engine.keyring:
        raise SettingsError("there is no key to encrypt with; set encryption_keys")
    if database.read(has_old_worker):
        raise SettingsError("a worker of queuety 0.1 is running, which cannot read encrypted data")
    database.write(keyed_hashes.keep_one_copy)
    result = Rotated()
    for _ in range(_MOST_PASSES):
        result.left, done_before = 0, result.done
        for kind in KINDS:
            _rotate_kind(database, kind, result, progress)
        if not result.left:
            break
        if result.done - done_before < result.left:
            time.sleep(_SECONDS_BETWEEN_PASSES)
    return result


def _rotate_kind(
    database: Database, kind: EncryptedTable, result: Rotated, progress: Progress
) -> None:
    total, read, wanted = database.read(rotation.count, kind), 0, {database.engine.keyring.ids[0]}
    for page in _pages(database, kind):
        result.problems |= {(kind.name, it): why for it, why in page.unreadable.items()}
        outdated = (it for it, keys in page.keys.items() if keys - wanted)
        if ids := [it for it in outdated if (kind.name, it) not in result.problems]:
            began = time.monotonic()
            done, problems = database.write(rotation.rotate, kind, ids)
            result.problems |= {(kind.name, it): why for it, why in problems.items()}
            result.done, result.left = result.done + done, result.left + len(ids) - len(problems)
            time.sleep(rest_after(began))
        read += len(page.keys) + len(page.unreadable)
        progress(kind.name, read, max(total, read))


def _pages(database: Database, kind: EncryptedTable) -> Iterator[rotation.Page]:
    after = rotation.FIRST
    while (page := database.read(rotation.look, kind, after)).last is not None:
        yield page
        after = page.last
