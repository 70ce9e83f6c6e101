"""Each column is damaged in turn, in the rows of one set of work. Another set is unharmed."""

import random
import re
from contextlib import closing, suppress
from typing import NamedTuple

import composed_jobs as steps
import pytest
from flow_jobs import call_api
from sample_jobs import catch, record, refuse
from step_jobs import with_every_row
from support.claiming import Worker
from support.databases import run

import queuety
from queuety.default_client import default_client
from queuety.model.jobs.states import State
from queuety.store.jobs import manual_actions
from queuety.store.migrations import (
    m001_jobs,
    m002_workers_and_cancellations,
    m003_flow_control,
    m005_steps,
    m006_output,
)
from queuety.store.sql import tables
from queuety.supervisor.maintenance import recovery

SEED = 17
PARTS = 4  # so that no one test takes minutes
ENGINES = ("sqlite", "postgres", "mysql")

# The schema's rows are meant to stop workers. A changed id is a deletion, which has its own tests.
# So do the hash secrets, which only encryption stores.
TABLES = {
    it.name: sorted((column.name for column in it.c), key=lambda name: name != "id")
    for it in vars(tables).values()
    if isinstance(it, tables.TableClause) and it not in (tables.schema, tables.hash_secrets)
}
KEY_LENGTHS = {"queuety_run_parts": 3, "queuety_dependencies": 2, "queuety_children": 2}
OUTPUTS_OWNER = ("queuety_outputs", "owner_id")
COLUMNS = [(table, it) for table, columns in TABLES.items() for it in columns if it != "id"]

BYTES = [
    *(b"", b"\xff\x00\xfe", b"null", b"7", b"[]", b"{}", b'"text"', b'{"half":', b"[" * 2000),
    *(b'{"backoff":"jitter"}', b'{"from_the_future":1}', b'[[[9,"a",1,0.0,false]],1]'),
]
TEXTS = ["", "?", "<b>'\"%s{", "é" * 3]
LARGEST = {"SMALLINT": 2**15 - 1, "INTEGER": 2**31 - 1, "BIGINT": 2**63 - 1, "{row_id}": 2**63 - 1}


def bad_values(engine, table, column, good):
    kind, is_required = declared(table, column)
    values = [] if is_required else [None]
    if kind in LARGEST:
        return [*values, 0, -1, 10, LARGEST[kind], -LARGEST[kind] // 2]
    if kind != "{bytes}":
        return [*values, *(it for it in TEXTS if it.isascii() or kind != "{hash}")]
    values += [*BYTES, *(mutations(good) if good else ())]
    # It is easy to store text there by hand, and only SQLite keeps it as text.
    return values + (['{"backoff":"jitter"}', "text"] if engine == "sqlite" else [])


def mutations(good):
    """The same JSON, with one of its numbers, words or names replaced."""
    for found in re.finditer(rb'-?[0-9.]+|"[\w.]*"|true|false', good[:1500]):
        for new in (b"99", b"-1") if found[0][:1] != b'"' else (b'"new"',):
            yield good[: found.start()] + new + good[found.end() :]


def declared(table, column):
    class Reader:
        @staticmethod
        def create_table(name, columns, *indexes):
            return [(name, *it.split(" ", 2), "") for it in columns]

    later = [
        ("queuety_workers", "version", "{text}", ""),
        ("queuety_workers", "problems", "{bytes}", ""),
        ("queuety_workers", "outdated_limits", "{bytes}", ""),
        ("queuety_unique_keys", "kept_until", "BIGINT", ""),
        ("queuety_jobs", "step_flags", "SMALLINT", ""),
        ("queuety_jobs", "current_wait", "{bytes}", ""),
        *((it.table, it.name, it.type, "") for it in m006_output.STEPS[1:]),
    ]
    later += m006_output.STEPS[0].statements(Reader)
    later += m005_steps.STEPS[0].statements(Reader)
    later += m003_flow_control.STEPS[0].statements(Reader)
    later += m002_workers_and_cancellations.STEPS[-1].statements(Reader)
    for name, its_column, kind, rest, *_ in (*m001_jobs.statements(Reader), *later):
        if (name, its_column) == (table, column):
            return kind, "NOT NULL" in rest or "PRIMARY" in rest
    raise AssertionError(f"{table}.{column} is in no migration")


class Work(NamedTuple):
    jobs: list[int]
    batch: int
    runs: list[int]


def cancel_in_part(tx, job_id):
    """Its dependents are left until the clock is moved."""
    tx.quota.dependents = 0
    manual_actions.end(tx, job_id, State.CANCELLED)
    tx.cursor.execute("UPDATE queuety_cancellations SET wake_at = wake_at + 3600000000")


def store_work(name, cli):
    """Of every kind, and in every state. Both sets share their queues and their limits."""
    shared = {"concurrency_group": "shared", "concurrency_limit": 5, "rate_limit": (1000, 60)}
    cli("webhook", "add", "job.completed", f"http://127.0.0.1:1/{name}", "--queue", "hooks")
    cli("schedule", "add", "sample_jobs.nothing", "--name", name, "--cron", "0 3 1 1 *")
    cli("schedule", "add", "sample_jobs.nothing", "--name", f"{name} often", "--every", "30")
    queuety.pause(f"{name} paused")

    child = (
        queuety.workflow("child").then(steps.a).compensate_with(steps.undo_a).wait_for_signal("go")
    )
    flow = (
        queuety.workflow(name).on_queue("early").run_workflow(child.on_queue("early")).then(steps.b)
    )
    waiting = flow.dispatch()
    buried = refuse.dispatch("no").on_queue("early").id()
    done = queuety.enqueue(record.job(name), queue="early", **shared)
    (durable := with_every_row.enqueue()).signal("go", 1, key="once")
    queuety.drain("early")
    queuety.signal(waiting, "go", key="once")

    lost = queuety.enqueue(record.job(name), queue=f"{name} lost", **shared)
    Worker(f"{name} lost").turn()
    scarce = {"fair_key": name, "queue": f"{name} scarce", "rate_limit": (1, 60, name)}
    held_up = queuety.batch([{"handler": record.job(name), **scarce}] * 2)[1]
    queuety.enqueue(call_api.job(name, retry_after=5), queue=f"{name} scarce")
    queuety.drain(f"{name} scarce")
    flow = {"fair_key": name, "sequence": name, "expires": 10**8, "queue": "flow"}
    plain = record.dispatch(name).id()
    jobs = [
        *(durable.id, done, lost, plain, held_up),
        *(
            queuety.enqueue(record.job(name), unique_for=9, unique=f"{name} {n}", **flow)
            for n in (1, 2)
        ),
        record.dispatch(f"{name} unique").unique().id(),
        record.dispatch(name).after(plain).id(),
        record.dispatch(name).delay(5).id(),
        queuety.enqueue(record.job(name), backoff=1, timeout=50, **shared),
        queuety.chain([record.job(name), record.job(name)]).catch(catch).dispatch(),
    ]
    batch = queuety.create_batch([record.job(name)] * 2).then(steps.Then).dispatch().id
    items = (
        queuety.workflow(name).for_each("items", steps.square).delay(0).dispatch({"items": [1, 2]})
    )
    default_client._open().write(cancel_in_part, queuety.chain([record.job(name)] * 2).dispatch())
    queuety.set_budget(50, group=name)  # last, so that its recheck is still stored
    return Work([buried, *jobs], batch, [waiting, items])


class Scene:
    def __init__(self, database, cli, web, travel):
        self._database, self._cli, self._web = database, cli, web
        queuety.pause("hooks")
        before = self._read()
        self.victim = store_work("victim", cli)
        self._victims = {
            it: [r for r in rows if r not in before[it]] for it, rows in self._read().items()
        }
        self.other = store_work("other", cli)
        self._rows = self._read()
        travel(10**7 + 100)  # the workers are dead, and the schedules are due

    def values_for(self, table, column):
        at = TABLES[table].index(column)
        good = max((row[at] for row in self._victims[table]), key=lambda it: len(str(it or "")))
        return bad_values(
            self._database.engine, table, column, good if type(good) is bytes else None
        )

    def damage(self, table, column, value):
        mark = "?" if self._database.engine == "sqlite" else "%s"
        is_keyed = TABLES[table][0] != "id"
        key = TABLES[table][: KEY_LENGTHS.get(table, 1)]
        where = " AND ".join(f"{it} = {mark}" for it in key)
        victims = [row[: len(key)] for row in self._victims[table]]
        with (
            closing(self._database.connect()) as connection,
            closing(connection.cursor()) as cursor,
        ):
            for name, rows in self._rows.items():
                cursor.execute(f"DELETE FROM {name}")
                marks = ", ".join([mark] * len(TABLES[name]))
                cursor.executemany(
                    f"INSERT INTO {name} ({', '.join(TABLES[name])}) VALUES ({marks})", rows
                )
            is_unique = (is_keyed and column in key) or (table, column) == OUTPUTS_OWNER
            for found in victims[:1] if is_unique else victims:
                cursor.execute(
                    f"UPDATE {table} SET {column} = {mark} WHERE {where}", (value, *found)
                )
            connection.commit()

    def check(self):
        self._look()
        for _ in range(2):
            try:
                queuety.drain()
            except queuety.DatabaseError as error:
                assert "could not be stored" in str(error)
            self._run("recover")
        assert [queuety.get_job(it).status for it in self.other.jobs] == ["buried"] + [
            "completed"
        ] * 12
        assert queuety.find_batch(self.other.batch).status == "completed"
        assert {queuety.find_workflow(it).status for it in self.other.runs} == {"completed"}
        assert queuety.list_jobs(handler="sample_jobs.nothing", status="completed")
        assert len(queuety.list_jobs(queue="hooks", search="sample_jobs.record", limit=20)) >= 8
        self._read_output()
        self._run("doctor", may_fail=True)
        self._web.page("/")
        for run_id in self.victim.runs:
            self._run("workflow", "cancel", run_id, may_fail=True)
        self._run("batch", "cancel", self.victim.batch, may_fail=True)
        for job_id in self.victim.jobs:
            queuety.delete(job_id)
        self._run("purge", "--older-than", 0)

    def _read_output(self):
        durable = queuety.find_job(self.other.jobs[1])
        assert [it.value for it in durable.stream()] == ["text", "more"]
        assert durable.open_artifact("file").read() == b"other bytes"
        with suppress(queuety.NotFound, queuety.JobStateError):
            victim = queuety.find_job(self.victim.jobs[1])
            victim.artifacts()
            if victim.record().finished_at:
                list(victim.stream())
            victim.open_artifact("file").read()

    def _look(self):
        for command in (
            *("status", "list", "workers", "metrics", "log", "budget list", "schedule list"),
            *("webhook list", "batch list", "workflow list", f"batch status {self.victim.batch}"),
            *(f"workflow status {it}" for it in self.victim.runs),
        ):
            self._run(*command.split())
        self._run("doctor", may_fail=True)
        self._run("health", may_fail=True)
        for path in (
            "",
            "metrics",
            "jobs",
            "jobs?search=x",
            "buried",
            "schedules",
            "batches",
            "workflows",
        ):
            self._web.page(f"/{path}")
        self._web.page(f"/batches/{self.victim.batch}")
        for run_id in self.victim.runs:
            self._web.page(f"/workflows/{run_id}")
        for job_id in self.victim.jobs[:4]:
            self._run("inspect", job_id)
            self._web.page(f"/jobs/{job_id}")

    def _run(self, *command, may_fail=False):
        """An unforeseen exception comes through as it is."""
        ran = self._cli(*command)
        assert may_fail or ran.code == 0, ran.err
        assert (
            default_client._open().engine.label not in ran.err
        )  # as a failed statement's would be

    def _read(self):
        with closing(self._database.connect()) as connection:
            return {
                it: run(connection, f"SELECT {', '.join(TABLES[it])} FROM {it}") for it in TABLES
            }


@pytest.fixture
def scene(database, cli, web, travel, monkeypatch):
    monkeypatch.setattr(recovery, "probation_for", lambda stale_timeout: 0.0)
    return Scene(database, cli, web, travel)


def damage_and_check(scene, table, column, value):
    scene.damage(table, column, value)
    try:
        scene.check()
    except Exception as error:
        error.add_note(f"with {table}.{column} = {value!r:.2000}")
        raise


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
def test_one_bad_value_in_each_column(scene, engine, part):
    """The databases share the columns out."""
    chance = random.Random(SEED)
    for table, column in COLUMNS[ENGINES.index(engine) :: len(ENGINES)][part::PARTS]:
        damage_and_check(scene, table, column, chance.choice(scene.values_for(table, column)))


@pytest.mark.engines("postgres")
def test_a_job_that_falls_due_beside_a_bad_one_is_not_blamed(scene):
    damage_and_check(scene, "queuety_jobs", "attempts", LARGEST["INTEGER"])


@pytest.mark.scale
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("table", "column"), COLUMNS)
def test_every_bad_value_in_every_column(scene, table, column):
    for value in scene.values_for(table, column):
        damage_and_check(scene, table, column, value)
