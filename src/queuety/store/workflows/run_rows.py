"""The rows of runs. A run is locked together with its parents and the child that it waits for."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import Struct, json
from msgspec.structs import replace
from sqlalchemy import Update, func, insert, select, update

from queuety.model.errors import MissingKey, UnreadableRow
from queuety.model.jobs.encrypted_options import recode_templates
from queuety.model.stored_json import encode_over
from queuety.model.workflows.advance_run import wake_at
from queuety.model.workflows.digests import digest_of
from queuety.model.workflows.plans import ForEach, WorkflowPlan
from queuety.model.workflows.runs import Run, RunProgress, WorkflowStatus, stored_run
from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import Blob, OneOf, Param, hot, now
from queuety.store.sql.tables import runs
from queuety.store.workflows.encryption_check import EncryptionCheck
from queuety.store.workflows.large_values import PLAN_COLUMNS, states, with_plans
from queuety.store.workflows.row_padding import padded_plan, padded_progress

STATUS_NUMBERS = {status: number for number, status in enumerate(WorkflowStatus)}

_is_it = runs.c.id == Param("id")
_wanted = OneOf(runs.c.id, "ids")

_rows = select(*PLAN_COLUMNS, runs.c.parent_id).where(_wanted)
_READ = hot(_rows)
_LOCK = hot(
    _rows.add_columns(runs.c.root_id, states.if_small, now).with_for_update(skip_locked=True)
)
ROOT_IDS = select(runs.c.id, func.coalesce(runs.c.root_id, runs.c.id)).where(_wanted)
# It locks, or on MySQL it would read from the caller's snapshot.
_STATE = select(runs.c.state).where(_is_it).with_for_update()
_ADD = insert(runs).values(
    {name: Param(name) for name in ("parent_id", "root_id", "unique_key", "created_at")}
    | {"status": 0, "plan": Blob("plan"), "progress": Blob("empty"), "state": Blob("empty")}
)
_save = update(runs).where(_is_it)
_save = _save.values({name: Param(name) for name in ("status", "wake_at", "finished_at")})
_SAVE = hot(_save.values(progress=Blob("progress")))
_SAVE_WITH_STATE = hot(_SAVE.values(state=Blob("state")))
_SAVE_WITH_PLAN = _SAVE_WITH_STATE.values(plan=Blob("plan"))


def is_over(status: int, finished_at: int | None) -> bool:
    """From a run's columns: whether it has completed, or has ended and has nothing left to undo."""
    return finished_at is not None or status == STATUS_NUMBERS[WorkflowStatus.COMPLETED]


class RunRow(Struct):
    run: Run
    family: int
    stored_plan: bytes
    stored_progress: bytes
    state: bytes | None  # as it is stored. A large one is read only if it is needed
    plain_state: bytes | None = None
    has_new_state: bool = False
    has_new_plan: bool = False
    was_woken: bool = False  # so its time is stored anew, even if it had nothing to do


class LockedRuns:
    """Those that one transaction has locked."""

    def __init__(self, tx: Transaction) -> None:
        self.by_id: dict[int, RunRow] = {}
        self.unreadable: dict[int, str] = {}  # each with why it, or one of its family, is so
        self.lacks_a_key = False  # for one of those
        self._tx = tx
        self._encryption = EncryptionCheck(tx)
        self._now = 0
        self._busy: dict[int, int] = {}  # each with its family

    @property
    def now(self) -> int:
        self._now = self._now or self._tx.now()
        return self._now

    def lock(self, ids: Collection[int]) -> set[int]:
        """Return those that are busy. Any others that are not here are unreadable, or gone."""
        wanted, asked, everyone = set(ids), set(self.unreadable), list[Run]()
        while wanted := wanted - self.by_id.keys() - self._busy.keys() - asked:
            asked |= wanted
            locked = self._lock(wanted)
            everyone += locked
            if missing := wanted - self.by_id.keys() - self.unreadable.keys():
                self._busy.update(self._tx.rows(ROOT_IDS, ids=list(missing)))
            wanted = {
                relative for run in locked for relative in (run.parent_id, run.child_id) if relative
            }
        self._drop_unreadable_families(everyone)
        families = set(self._busy.values())
        related = {it for it in ids if it in self.by_id and self.by_id[it].family in families}
        return related | self._busy.keys() & ids

    def add(self, plan: WorkflowPlan, parent: Run | None, unique_key: str | None) -> Run:
        parent_id, root_id = (parent.id, self.by_id[parent.id].family) if parent else (None, None)
        relatives = {"parent_id": parent_id, "root_id": root_id}
        self._encryption.require_and_note(progress := RunProgress())
        plan = recode_templates(plan, self._tx.keyring.encrypt) if self._tx.keyring else plan
        blobs = {"plan": json.encode(plan), "empty": b"{}"}
        run_id = self._tx.add(
            _ADD, unique_key=unique_key, created_at=self.now, **relatives, **blobs
        )
        progress.plan_digest = digest_of(blobs["plan"])
        run = Run(run_id, parent_id, plan, progress)
        self.by_id[run_id] = RunRow(run, root_id or run_id, blobs["plan"], b"", b"{}")
        return run

    def state(self, run_id: int) -> bytes:
        if (row := self.by_id[run_id]).state is None:
            row.state = bytes(self._tx.scalar(_STATE, id=run_id))
        if row.plain_state is None:
            row.plain_state = self._tx.keyring.decrypt(row.state)
        return row.plain_state

    def set_state(self, run_id: int, state: bytes) -> None:
        if state != ((row := self.by_id[run_id]).plain_state or row.state):
            row.state, row.plain_state = self._tx.keyring.encrypt(state), state
            row.has_new_state, row.run.progress.state_digest = True, None

    def set_max_cost_units(self, run_id: int, units: int) -> None:
        run = (row := self.by_id[run_id]).run
        run.plan = replace(run.plan, budgets=run.plan.budgets | {"cost_units": units})
        row.stored_plan = json.encode(run.plan)
        run.progress.plan_digest = digest_of(row.stored_plan)
        self.state(run_id)  # which is written together with the plan
        row.has_new_plan = row.has_new_state = True

    def write(self) -> None:
        updates: dict[Update, list[dict[str, object]]] = defaultdict(list)
        for row in self.by_id.values():
            self._digest_shared_state(row)
            if values := self._changed(row):
                statement, more = self._update_for(row)
                updates[statement].append(values | more)
            row.has_new_state = row.has_new_plan = False
        for statement, rows in updates.items():
            self._tx.engine.update_each(self._tx, statement, rows)

    def _lock(self, ids: Iterable[int]) -> list[Run]:
        locked = []
        rows = with_plans(self._tx, self._tx.rows(_LOCK, ids=list(ids)), are_locked=True)
        for run_id, plan, progress, parent_id, root_id, state, clock in rows:
            self._now = self._now or int(clock)
            try:
                run = stored_run(run_id, parent_id, plan.data, progress)
                self._encryption.require_and_note(run.progress, f"run {run_id}: ")
                locked.append(run)
                run.progress.plan_digest = plan.digest
                self.by_id[run_id] = RunRow(run, root_id or run_id, plan.data, progress, state)
            except UnreadableRow as error:
                self.unreadable[run_id] = str(error)
                self.lacks_a_key |= isinstance(error, MissingKey)
        return locked

    def _drop_unreadable_families(self, locked: list[Run]) -> None:
        """A run cannot go on without its parents and its child."""
        reasons = {
            self.by_id[run.id].family: self.unreadable.get(it, f"run {run.id}: run {it} is missing")
            for run in locked
            for it in (run.parent_id, run.child_id)
            if it and it not in self.by_id and it not in self._busy
        }
        for run in locked if reasons else ():
            if reason := reasons.get(self.by_id[run.id].family):
                self.unreadable[run.id] = reason
                del self.by_id[run.id]

    def _digest_shared_state(self, row: RunRow) -> None:
        """Every item of a for_each needs it. Other steps carry their own copy."""
        run, progress = row.run, row.run.progress
        if progress.state_digest or not (progress.active_step and isinstance(run.node, ForEach)):
            return
        if row.state is None:  # a worker of 0.1.0 has written the row
            read = states.values(self._tx, {run.id: None}, are_locked=True)
            progress.state_digest = read[run.id].digest
        else:
            progress.state_digest = digest_of(row.state)

    def _update_for(self, row: RunRow) -> tuple[Update, dict[str, object]]:
        """With the values that it needs beyond those of `_changed`."""
        if not row.has_new_state:
            return _SAVE, {}
        state = row.state or b""
        if self._tx.engine.rewrites_resized_rows and row.run.progress.plan_digest:
            return _SAVE_WITH_PLAN, {"state": state, "plan": padded_plan(row.stored_plan, state)}
        if row.has_new_plan:
            return _SAVE_WITH_PLAN, {"state": state, "plan": row.stored_plan}
        return _SAVE_WITH_STATE, {"state": state}

    def _changed(self, row: RunRow) -> dict[str, object] | None:
        run, due = row.run, wake_at(row.run, self.now)
        progress = encode_over(run.progress, row.stored_progress)
        is_large = run.progress.plan_digest or run.progress.state_digest
        if is_large and self._tx.engine.rewrites_resized_rows:
            progress = padded_progress(progress, row.stored_progress, due)
        is_trying_again = due is not None and (run.progress.needs_sweep or run.needs_jobs)
        if progress == row.stored_progress and not (is_trying_again or row.was_woken):
            return None
        row.stored_progress, row.was_woken = progress, False
        self._tx.wakes_workers |= due is not None
        return {
            "id": run.id,
            "status": STATUS_NUMBERS[run.status],
            "wake_at": due,
            "finished_at": run.progress.finished_at,
            "progress": progress,
        }


def unreadable_among(tx: Transaction, ids: Iterable[int]) -> dict[int, str]:
    """Each with the reason. It locks none of them."""
    found, encryption = {}, EncryptionCheck(tx)
    rows = with_plans(tx, tx.rows(_READ, ids=list(ids)))
    for run_id, plan, progress, parent_id in rows:
        try:
            encryption.require_and_note(
                stored_run(run_id, parent_id, plan.data, progress).progress, f"run {run_id}: "
            )
        except UnreadableRow as error:
            found[run_id] = str(error)
    return found
