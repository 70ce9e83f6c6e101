"""Storing what running jobs have emitted and spent. Every write is safe to repeat."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import groupby
from typing import cast

from queuety.model.jobs.owners import OF_A_RUN
from queuety.model.output.spending import plus
from queuety.model.output.writes import Discard, EarlierOutput, Emit, Spend, Write
from queuety.model.steps.flags import HAS_OUTPUT, HAS_SPENT
from queuety.model.steps.store_calls import StoreCall
from queuety.model.workflows import budgets
from queuety.model.workflows.run_storage import lineage
from queuety.store.db.transaction import Transaction
from queuety.store.output import output_rows, spending
from queuety.store.output.chunks import ChunkWriter
from queuety.store.output.output_rows import LockedJob, LockedOutput
from queuety.store.reports import metrics
from queuety.store.workflows.run_storage import DatabaseRunStorage


class OutputChanges:
    """For the calls of one transaction, each of which has its job's claim."""

    def __init__(self, tx: Transaction, calls: Sequence[tuple[StoreCall, LockedJob]]) -> None:
        self._tx = tx
        self._chunks = ChunkWriter(tx)
        self._spent: dict[int, Decimal] = defaultdict(Decimal)  # by job
        jobs = {job.id: job for call, job in calls if _concerns_output(call, job)}
        self._outputs = output_rows.lock(tx, [*jobs.values()]) if jobs else {}
        # Another transaction is in the way of these jobs, and none of their writes is stored.
        self.busy = jobs.keys() - self._outputs.keys() | _with_busy_runs(tx, calls)
        # The last attempt's chunks remain if they were locked, or a 0.1 worker recovered the job.
        new = (self._outputs.get(job.id) for call, job in calls if call.begins_attempt)
        self._chunks.discard_sources((it, it.state.open_sources) for it in new if it)
        for call, job in calls:
            if call.output and job.id not in self.busy:
                self._apply(self._outputs[job.id], call.claim, call.output)

    def keep(self, call: StoreCall) -> None:
        """Its checkpoints are being saved."""
        if output := self._outputs.get(call.job_id):
            for source in call.kept_sources:
                output.state.open_sources.pop(source, None)

    def earlier_output(self, job_ids: Collection[int]) -> dict[int, tuple[EarlierOutput, Decimal]]:
        """Each with what the job's children have spent."""
        found = {}
        for job_id, spent in spending.read(self._tx, job_ids).items():
            earlier = EarlierOutput(spent=spent.own)
            if output := self._outputs.get(job_id):
                earlier.chunks, earlier.size = output.state.chunks, output.state.size
            found[job_id] = earlier, spent.of_children
        return found

    def save(self) -> None:
        self._chunks.flush()
        output_rows.save(self._tx, self._outputs.values())
        if self._spent:
            spending.add_own(self._tx, self._spent)
            self._count_spending()

    def _apply(self, output: LockedOutput, claim: int, writes: Sequence[Write]) -> None:
        state = output.state
        stored = state.last_write if state.claim == claim else 0
        new = [it for it in writes if it.number > stored]
        state.claim, state.last_write = claim, new[-1].number if new else stored
        for source, alike in groupby(new, lambda it: it.source if type(it) is Emit else None):
            if source is not None:
                self._chunks.append(output, source, [cast(Emit, it).value for it in alike])
                continue
            for write in alike:
                if isinstance(write, Discard):
                    self._chunks.discard_sources([(output, write.sources)])
                elif isinstance(write, Spend):
                    self._spend(output, write)

    def _spend(self, output: LockedOutput, write: Spend) -> None:
        job = output.job
        self._spent[job.id] = plus(self._spent[job.id], write.units)
        job.step_flags = (job.step_flags or 0) | HAS_SPENT

    def _count_spending(self) -> None:
        by_handler: dict[str, Decimal] = defaultdict(Decimal)
        by_run: dict[int, Decimal] = defaultdict(Decimal)
        for job_id, units in self._spent.items():
            handler = (output := self._outputs[job_id]).job.handler
            by_handler[handler] = plus(by_handler[handler], units)
            if output.run_id:
                by_run[output.run_id] = plus(by_run[output.run_id], units)
        metrics.count_spending(self._tx, by_handler)
        if by_run:
            _charge_runs(DatabaseRunStorage.of(self._tx), by_run)


def _concerns_output(call: StoreCall, job: LockedJob) -> bool:
    has_output = (job.step_flags or 0) & HAS_OUTPUT
    return bool(call.output or (has_output and (call.kept_sources or call.begins_attempt)))


def _with_busy_runs(tx: Transaction, calls: Sequence[tuple[StoreCall, LockedJob]]) -> set[int]:
    """Lock the runs that must pay for these jobs, and return the jobs for which it could not."""
    payers = {
        job.id: job.owner_id or 0
        for call, job in calls
        if job.owner_kind in OF_A_RUN and any(type(it) is Spend for it in call.output)
    }
    busy = DatabaseRunStorage.of(tx).rows.lock({*payers.values()}) if payers else set()
    return {job_id for job_id, run_id in payers.items() if run_id in busy}


def _charge_runs(storage: DatabaseRunStorage, by_run: dict[int, Decimal]) -> None:
    for run_id in by_run.keys() & storage.rows.by_id.keys():
        run = storage.run(run_id)
        budgets.add_reported_cost(lineage(storage, run), by_run[run_id])
        # So that a worker looks at it at once, and stops any job that has yet to start.
        run.progress.is_behind |= run.is_live and bool(budgets.overspending(lineage(storage, run)))
    storage.rows.write()
