"""What a worker says as it starts."""

import logging
from collections.abc import Sequence

from queuety.defining.skipping import overlooked_folders
from queuety.running.protocol import Ready
from queuety.store import fleet, queues
from queuety.store.database import Database

log = logging.getLogger("queuety")

_MOST_NAMED = 12


def announce(database: Database, served: Sequence[str], runners: object, app: Ready) -> None:
    # Read first: a worker that has said it is up must outlast any failure of the database.
    paused = database.read(queues.paused)
    unserved = database.read(fleet.unserved, database.read(queues.with_jobs_to_run))
    named = [f"{queue} (paused)" if queue in paused else queue for queue in served]
    log.info("database: %s", database.engine.label)
    log.info("queues: %s, with %s", ", ".join(named), runners)
    log.info(
        "jobs: %s",
        _some(sorted(app.manifest))
        or "none imported; classes and tasks are found by name, but named handlers need --app",
    )
    for problem, remedy in overlooked_folders(app.skipped):
        log.warning("%s; %s", problem, remedy)
    for module, error in app.unusable.items():
        log.warning("left out %s, which belongs to a library: %s", module, error)
    if unserved:
        log.warning("no worker serves the jobs in: %s (see --queue)", _some(sorted(unserved)))


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
