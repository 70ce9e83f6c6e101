"""The jobs that run `failed()` and a chain's catch handler after a burial."""

from dataclasses import replace

from msgspec import Struct, json

from queuety.model.faults import Fault
from queuety.model.options import DEFAULT_MAX_ATTEMPTS, Options, Trace
from queuety.model.owners import Owner
from queuety.model.records import JobRecord
from queuety.model.submission import JobSpec

FAILED_HOOK = "queuety.failed"
CATCH_HOOK = "queuety.catch"

# Someone is waiting to hear of the burial, so a hook goes ahead of any backlog, and does not
# back off for minutes.
_HOOK_PRIORITY = 1000
_HOOK_BACKOFF = (1.0, 10.0)

_FAILURES_KEPT = 3
HOOK_OVERHEAD_BYTES = 2_500_000  # the most by which a hook's payload can exceed its job's


class Burial(Struct):
    """A hook's payload. It is complete, because the job may be retried or deleted meanwhile."""

    job: JobRecord
    fault: Fault
    catch: str | None
    owner_kind: Owner | None = None  # of the job


def hook_job(handler: str, burial: Burial, trace: Trace) -> JobSpec:
    job = replace(burial.job, failures=burial.job.failures[-_FAILURES_KEPT:])
    return JobSpec(
        handler,
        json.encode(Burial(job, burial.fault, burial.catch, burial.owner_kind)),
        burial.job.queue,
        _HOOK_PRIORITY,
        DEFAULT_MAX_ATTEMPTS,
        resolved=True,
        options=json.encode(Options(backoff=_HOOK_BACKOFF, trace=trace)),
        owner_kind=Owner.BURIAL,
        owner_id=job.workflow_id if burial.owner_kind is Owner.ITEM else None,
    )
