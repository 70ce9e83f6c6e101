"""The jobs that run `failed()` and a chain's catch handler after a burial."""

from dataclasses import replace

from msgspec import Struct, json

from queuety.model.encryption import is_encrypted
from queuety.model.jobs.faults import Fault
from queuety.model.jobs.old_workers import SUFFIX, has_new_encoding
from queuety.model.jobs.owners import Owner
from queuety.model.jobs.records import JobRecord
from queuety.model.jobs.submission import JobSpec
from queuety.model.options import NO_OPTIONS, Options, resolve

FAILED_HOOK = "queuety.failed"
CATCH_HOOK = "queuety.catch"

# Someone is waiting to learn of a burial, so a hook goes ahead of any backlog, and does not
# back off for minutes.
_HOOK_PRIORITY = 1000
_HOOK_BACKOFF = (1.0, 10.0)

_FAILURES_KEPT = 3
# The most by which a hook's payload can exceed its job's, with earlier failures and without.
_OVERHEAD_BYTES, _LEAST_OVERHEAD_BYTES = 2_500_000, 1_000_000
# Encryption adds a third. Beyond this, both would not fit MariaDB's default packet.
_LARGE_ENCRYPTED_BYTES = 8_000_000


class BuriedJob(Struct):
    """A hook's payload. It is complete, because the job may be retried or deleted meanwhile."""

    job: JobRecord
    fault: Fault
    catch: str | None
    owner_kind: Owner | None = None  # of the job


def largest_hook(max_payload_bytes: int, *, is_encrypted: bool) -> int:
    if not is_encrypted:
        return max_payload_bytes + _OVERHEAD_BYTES
    stored = max_payload_bytes * 4 // 3
    with_failures = min(stored, _LARGE_ENCRYPTED_BYTES) + _OVERHEAD_BYTES
    return max(with_failures, stored + _LEAST_OVERHEAD_BYTES)


def hook_job(handler: str, burial: BuriedJob, stored: Options) -> JobSpec:
    """`stored` are the options of the buried job."""
    payload, failures = json.encode(burial.job.payload), burial.job.failures[-_FAILURES_KEPT:]
    is_large = is_encrypted(payload) and len(payload) > _LARGE_ENCRYPTED_BYTES
    job = replace(burial.job, failures=[] if is_large else failures, metadata={})
    catch = burial.catch
    if stored.context or has_new_encoding(payload):
        # A 0.1 worker looks up these names for a hook.
        job, catch = replace(job, handler=job.handler + SUFFIX), catch and catch + SUFFIX
    options = Options(queue=job.queue, priority=_HOOK_PRIORITY, backoff=_HOOK_BACKOFF)
    options = Options(trace=stored.trace, context=stored.context, metadata=stored.metadata).over(
        options
    )
    return JobSpec(
        resolve(handler, options, NO_OPTIONS).template,
        json.encode(BuriedJob(job, burial.fault, catch, burial.owner_kind)),
        owner_kind=Owner.BURIAL,
        owner_id=job.workflow_id if burial.owner_kind is Owner.ITEM else None,
    )
