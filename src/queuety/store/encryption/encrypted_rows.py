"""Where each kind of row keeps users' data.

Each function passes all such values of a row through `recode`, and returns the row's new columns.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Raw, json
from msgspec.structs import replace
from sqlalchemy import TableClause

from queuety.model.batches import stored_batch_plan
from queuety.model.encryption import Keyring
from queuety.model.errors import MissingKey
from queuety.model.jobs import old_workers
from queuety.model.jobs.attempts import Outcome
from queuety.model.jobs.encrypted_options import (
    Recode,
    recode_options,
    recode_templates,
    recode_text,
)
from queuety.model.jobs.owners import Owner
from queuety.model.options import JobTemplate
from queuety.model.output.writes import Emit
from queuety.model.schedules.schedule import Schedule
from queuety.model.stored_json import decode, encode_over, raw_fields
from queuety.model.webhooks import Webhook
from queuety.model.workflows.compensation_stack import Undo
from queuety.model.workflows.plans import stored_plan
from queuety.model.workflows.runs import PartKind, RunProgress
from queuety.model.workflows.state_json import recode_values
from queuety.store.owners import schedule_rows
from queuety.store.sql import tables

Row = dict[str, Any]


class EncryptedTable(NamedTuple):
    name: str
    table: TableClause
    blobs: tuple[str, ...]
    recode: Callable[[Row, Recode], Row]
    others: tuple[str, ...] = ()  # columns that it also needs


def _job(row: Row, recode: Recode) -> Row:
    new: Row = {name: recode(row[name]) for name in ("result", "progress") if row[name]}
    new["options"] = recode_options(row["options"], recode)
    if row["owner_kind"] == Owner.BURIAL:
        return new | {"payload": _hook_payload(row["payload"], recode)}
    if row["owner_kind"] == Owner.WEBHOOK:
        return new
    named = JobTemplate(row["handler"], "", 0, 1, True)
    payload = recode(row["payload"])
    return new | {"payload": payload, "handler": old_workers.as_stored(named, payload).handler}


def _hook_payload(stored: bytes, recode: Recode) -> bytes:
    burial = raw_fields(stored)
    job = decode(burial.get("job"), dict[str, Raw], "its payload")
    copies = {it: job[it] for it in ("payload", "progress") if bytes(job[it]) != b"null"}
    return json.encode(burial | {"job": job | recode_values(copies, recode)})


def _worker(row: Row, recode: Recode) -> Row:
    """A worker's row has the outcomes that it could not settle."""
    outcomes = decode(row["unsettled"], list[Outcome], "its outcomes") if row["unsettled"] else []
    for outcome in outcomes:
        outcome.result = outcome.result and recode(outcome.result)
        outcome.options = recode_options(outcome.options, recode)
        if steps := outcome.steps:
            steps.new_payload = steps.new_payload and recode(steps.new_payload)
            for it in steps.checkpoints:
                it.entry, it.result = recode(it.entry), it.result and recode(it.result)
            for write in steps.output:
                if isinstance(write, Emit):
                    write.value = recode(write.value)
    return {"unsettled": json.encode(outcomes)} if outcomes else {}


def _run(row: Row, recode: Recode) -> Row:
    progress = decode(row["progress"], RunProgress, "its progress")
    plan = stored_plan(row["plan"].rstrip(b" "))
    if step := progress.active_step:
        step.given = {number: recode_values(it, recode) for number, it in step.given.items()}
    return {
        "state": recode(row["state"]),
        "plan": json.encode(recode_templates(plan, recode)),
        "progress": encode_over(progress, row["progress"]),
    }


def key_ids_of_run(progress: bytes) -> tuple[str, ...]:
    """A worker must have them all, even one that no value of the run needs any more."""
    return decode(progress, RunProgress, "its progress").key_ids


def with_only_key(progress: bytes, key_id: str) -> bytes:
    """For a run whose values, and those of its parts, have all been encrypted anew."""
    it = decode(progress, RunProgress, "its progress")
    return encode_over(
        replace(it, key_ids=(key_id,), plan_digest=None, state_digest=None), progress
    )


def recode_part(kind: int, data: bytes, recode: Recode, keyring: Keyring) -> bytes:
    data = recode(data)
    if kind == PartKind.UNDO:  # whose job has encrypted options of its own
        with suppress(MissingKey):
            undo = decode(keyring.decrypt(data), Undo, "a compensation")
            if (changed := recode_templates(undo, recode)) != undo:
                return keyring.encrypt(json.encode(changed))
    return data


def _batch(row: Row, recode: Recode) -> Row:
    return {"plan": json.encode(recode_templates(stored_batch_plan(row["plan"]), recode))}


def _schedule(row: Row, recode: Recode) -> Row:
    it = schedule_rows.recoded(decode(row["definition"], Schedule, "its definition"), recode)
    return {"definition": schedule_rows.definition_of(it, row["definition"])}


def _webhook(row: Row, recode: Recode) -> Row:
    it = decode(row["definition"], Webhook, "its definition")
    it = replace(it, secret=recode_text(it.secret, recode))
    return {"definition": encode_over(it, row["definition"])}


def _chunks(row: Row, recode: Recode) -> Row:
    values = decode(row["data"], list[Raw], "its values") if row["data"] else []
    return {"data": b"[%b]" % b",".join(recode(bytes(it)) for it in values)} if values else {}


def _whole_values(name: str, table: TableClause, *columns: str) -> EncryptedTable:
    def each(row: Row, recode: Recode) -> Row:
        return {it: recode(row[it]) for it in columns if row[it]}

    return EncryptedTable(name, table, columns, each)


RUNS = EncryptedTable("workflow runs", tables.runs, ("state", "plan", "progress"), _run)
# Each comes after those that hand values on to it.
KINDS = (
    EncryptedTable("workers", tables.workers, ("unsettled",), _worker),
    EncryptedTable("webhooks", tables.webhooks, ("definition",), _webhook),
    EncryptedTable("schedules", tables.schedules, ("definition",), _schedule),
    EncryptedTable("batches", tables.batches, ("plan",), _batch),
    RUNS,
    EncryptedTable(
        "jobs",
        tables.jobs,
        ("payload", "result", "progress", "options"),
        _job,
        ("handler", "owner_kind"),
    ),
    _whole_values("child results", tables.child_endings, "result"),
    _whole_values("signals", tables.signals, "data"),
    _whole_values("steps", tables.checkpoints, "entry", "result"),
    EncryptedTable("parts of streams", tables.chunks, ("data",), _chunks),
    _whole_values("parts of artifacts", tables.artifact_parts, "data"),
)
