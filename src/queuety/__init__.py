"""Background jobs for Python, kept in the SQL database you already have."""

from queuety import aio, middleware
from queuety.client import Queuety
from queuety.defining.handlers import Handler, handler, register
from queuety.defining.job import Job
from queuety.defining.lifecycle import on_runner_start, on_runner_stop
from queuety.defining.pipeline import Middleware, add_middleware
from queuety.defining.tasks import Task, task
from queuety.dispatching.chains import ChainBuilder
from queuety.dispatching.pending import PendingJob
from queuety.front import configure
from queuety.front import default_client as _client
from queuety.model.errors import (
    AppError,
    DatabaseError,
    DefinitionError,
    DispatchError,
    JobError,
    JobNotFound,
    JobStateError,
    OptionError,
    PayloadError,
    QueuetyError,
    QueuetyWarning,
    SettingsError,
    TimeoutException,
    WaitTimeout,
    WorkerLost,
)
from queuety.model.records import Failure, JobRecord
from queuety.model.signals import BuryJob, DeferJob, RetryJob
from queuety.model.statuses import JobStatus, Priority
from queuety.running.current import CurrentJob, current_job
from queuety.testing.faking import Fake, fake

batch = _client.batch
bury = _client.bury
cancel = _client.cancel
chain = _client.chain
delete = _client.delete
dispatch = _client.dispatch
dispatch_sync = _client.dispatch_sync
drain = _client.drain
enqueue = _client.enqueue
get_job = _client.get_job
is_paused = _client.is_paused
list_jobs = _client.list_jobs
migrate = _client.migrate
pause = _client.pause
purge = _client.purge
recover = _client.recover
resume = _client.resume
retry = _client.retry
retry_buried = _client.retry_buried
set_budget = _client.set_budget
stats = _client.stats
wait = _client.wait

__all__ = [
    "AppError",
    "BuryJob",
    "ChainBuilder",
    "CurrentJob",
    "DatabaseError",
    "DeferJob",
    "DefinitionError",
    "DispatchError",
    "Failure",
    "Fake",
    "Handler",
    "Job",
    "JobError",
    "JobNotFound",
    "JobRecord",
    "JobStateError",
    "JobStatus",
    "Middleware",
    "OptionError",
    "PayloadError",
    "PendingJob",
    "Priority",
    "Queuety",
    "QueuetyError",
    "QueuetyWarning",
    "RetryJob",
    "SettingsError",
    "Task",
    "TimeoutException",
    "WaitTimeout",
    "WorkerLost",
    "add_middleware",
    "aio",
    "batch",
    "bury",
    "cancel",
    "chain",
    "configure",
    "current_job",
    "delete",
    "dispatch",
    "dispatch_sync",
    "drain",
    "enqueue",
    "fake",
    "get_job",
    "handler",
    "is_paused",
    "list_jobs",
    "middleware",
    "migrate",
    "on_runner_start",
    "on_runner_stop",
    "pause",
    "purge",
    "recover",
    "register",
    "resume",
    "retry",
    "retry_buried",
    "set_budget",
    "stats",
    "task",
    "wait",
]
