"""Background jobs for Python, kept in the SQL database you already have."""

from typing import TYPE_CHECKING

from queuety.client import Queuety
from queuety.default_client import configure
from queuety.default_client import default_client as _client
from queuety.definitions.chains import ChainBuilder
from queuety.definitions.handlers import Handler, handler, register
from queuety.definitions.invoke.middleware import Middleware, add_middleware
from queuety.definitions.invoke.runner_hooks import on_runner_start, on_runner_stop
from queuety.definitions.job_classes import Job
from queuety.definitions.tasks import Task, task
from queuety.definitions.with_options import Configured
from queuety.model.control_flow import BuryJob, DeferJob, Goto, Restart, RetryJob, Throttled
from queuety.model.current_job import CurrentJob, current_job
from queuety.model.errors import (
    AppError,
    BudgetExceeded,
    DatabaseError,
    DefinitionError,
    DispatchError,
    JobError,
    JobNotFound,
    JobStateError,
    NotFound,
    OptionError,
    PayloadError,
    QueuetyError,
    QueuetyWarning,
    ReplayError,
    ResultError,
    SettingsError,
    TimeoutException,
    WaitTimeout,
    WorkerLost,
)
from queuety.model.jobs.states import JobStatus, Priority
from queuety.model.lazy_imports import names_from
from queuety.submit.carried_context import carry
from queuety.submit.job_handle import JobHandle
from queuety.submit.pending_job import PendingJob

if TYPE_CHECKING:
    from queuety import aio, middleware
    from queuety import testing as testing
    from queuety.builders.batches import Batch, BatchBuilder
    from queuety.builders.schedules import schedule
    from queuety.builders.workflows import WorkflowBuilder
    from queuety.durable.children import gather, spawn
    from queuety.durable.steps import step
    from queuety.durable.waits import sleep, wait_for_signal
    from queuety.model.jobs.records import Failure, HandlerMetrics, JobRecord
    from queuety.model.output.records import Artifact, Chunk
    from queuety.model.steps.records import Signal, StepRecord
    from queuety.model.workflows.run_records import WorkflowEvent
    from queuety.model.workflows.runs import WorkflowStatus
    from queuety.readers.artifacts import ArtifactFile
    from queuety.testing.fake_queue import Fake, fake
    from queuety.workflow_run import WorkflowRun
else:
    # What it takes to define and dispatch a job is imported above, and these on first use.
    __getattr__, __dir__ = names_from(
        globals(),
        submodules=["aio", "middleware", "testing"],
        Artifact="model.output.records",
        ArtifactFile="readers.artifacts",
        Batch="builders.batches",
        BatchBuilder="builders.batches",
        Chunk="model.output.records",
        Failure="model.jobs.records",
        Fake="testing.fake_queue",
        HandlerMetrics="model.jobs.records",
        JobRecord="model.jobs.records",
        Signal="model.steps.records",
        StepRecord="model.steps.records",
        WorkflowBuilder="builders.workflows",
        WorkflowEvent="model.workflows.run_records",
        WorkflowRun="workflow_run",
        WorkflowStatus="model.workflows.runs",
        fake="testing.fake_queue",
        gather="durable.children",
        schedule="builders.schedules",
        sleep="durable.waits",
        spawn="durable.children",
        step="durable.steps",
        wait_for_signal="durable.waits",
    )

batch = _client.batch
bury = _client.bury
cancel = _client.cancel
chain = _client.chain
create_batch = _client.create_batch
delete = _client.delete
dispatch = _client.dispatch
dispatch_sync = _client.dispatch_sync
drain = _client.drain
enqueue = _client.enqueue
find_batch = _client.find_batch
find_job = _client.find_job
find_workflow = _client.find_workflow
get_job = _client.get_job
is_paused = _client.is_paused
list_jobs = _client.list_jobs
list_workflows = _client.list_workflows
metrics = _client.metrics
migrate = _client.migrate
pause = _client.pause
purge = _client.purge
recover = _client.recover
resume = _client.resume
retry = _client.retry
retry_buried = _client.retry_buried
set_budget = _client.set_budget
signal = _client.signal
stats = _client.stats
wait = _client.wait
workflow = _client.workflow

__all__ = [
    "AppError",
    "Artifact",
    "ArtifactFile",
    "Batch",
    "BatchBuilder",
    "BudgetExceeded",
    "BuryJob",
    "ChainBuilder",
    "Chunk",
    "Configured",
    "CurrentJob",
    "DatabaseError",
    "DeferJob",
    "DefinitionError",
    "DispatchError",
    "Failure",
    "Fake",
    "Goto",
    "Handler",
    "HandlerMetrics",
    "Job",
    "JobError",
    "JobHandle",
    "JobNotFound",
    "JobRecord",
    "JobStateError",
    "JobStatus",
    "Middleware",
    "NotFound",
    "OptionError",
    "PayloadError",
    "PendingJob",
    "Priority",
    "Queuety",
    "QueuetyError",
    "QueuetyWarning",
    "ReplayError",
    "Restart",
    "ResultError",
    "RetryJob",
    "SettingsError",
    "Signal",
    "StepRecord",
    "Task",
    "Throttled",
    "TimeoutException",
    "WaitTimeout",
    "WorkerLost",
    "WorkflowBuilder",
    "WorkflowEvent",
    "WorkflowRun",
    "WorkflowStatus",
    "add_middleware",
    "aio",
    "batch",
    "bury",
    "cancel",
    "carry",
    "chain",
    "configure",
    "create_batch",
    "current_job",
    "delete",
    "dispatch",
    "dispatch_sync",
    "drain",
    "enqueue",
    "fake",
    "find_batch",
    "find_job",
    "find_workflow",
    "gather",
    "get_job",
    "handler",
    "is_paused",
    "list_jobs",
    "list_workflows",
    "metrics",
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
    "schedule",
    "set_budget",
    "signal",
    "sleep",
    "spawn",
    "stats",
    "step",
    "task",
    "wait",
    "wait_for_signal",
    "workflow",
]
