"""The page of one job."""

from queuety.store import job_details, records
from queuety.store.transaction import Transaction
from queuety.web.asked import PAGE, Asked, Facts


def page(tx: Transaction, asked: Asked) -> Facts:
    details = job_details.read(tx, asked.number("job"))
    job = details.job
    dependents = records.dependents(tx, job.id, PAGE + 1)
    return details._asdict() | {
        "parents": records.summaries(tx, job.depends_on[:PAGE])[::-1],
        "dependents": records.summaries(tx, dependents[:PAGE])[::-1],
        "has_more_parents": len(job.depends_on) > PAGE,
        "has_more_dependents": len(dependents) > PAGE,
    }
