"""Users' data is encrypted wherever it is stored, and keys can be rotated."""

import base64
import json
import re
import signal
import subprocess
from contextlib import closing
from urllib.parse import unquote, urlsplit

import pytest
import step_jobs
from encrypted_jobs import Login, echo, end_late, fail, plant, sign_in, tenant
from pydantic import SecretStr, field_serializer
from support.databases import run
from support.events import await_event, events, set_flag, until
from support.servers import find_program
from support.streams import values_of

import queuety
from queuety.builders import schedules
from queuety.default_client import default_client
from queuety.model.encryption import id_of, keyring_of
from queuety.model.jobs.attempts import Outcome, Verdict
from queuety.model.jobs.faults import Fault
from queuety.supervisor.claim_planning import Capacity
from queuety.supervisor.exchange import Request, exchange
from queuety.supervisor.maintenance.heartbeat import Heartbeat

OLD, NEW = "01" * 32, "bmV3" * 10 + "bmU="
PLANTED = "planted-4f7c1d9e2b"
WEBHOOK_SECRET = "whsec_" + "plantedsecret000" * 2
on_sqlite = pytest.mark.engines("sqlite")


def use(*keys):
    queuety.configure(encryption_keys=keys)


def dump(database):
    """By the database's own tool. On SQLite, the file, with what was deleted from it too."""
    if database.engine == "sqlite":
        return b"".join(it.read_bytes() for it in database.path.parent.glob("test.db*"))
    if database.engine == "postgres":
        return subprocess.check_output([find_program("pg_dump"), database.url])
    url = urlsplit(database.url)
    login = [f"--user={unquote(url.username)}", f"--password={unquote(url.password or '')}"]
    place = [f"--host={url.hostname}", f"--port={url.port}", database.name]
    program = find_program("mariadb-dump")
    return subprocess.check_output([program, "--no-defaults", "--hex-blob", *login, *place])


def holds(data, text, depth=3):
    """As it is, or inside hexadecimal or base64."""
    if text.encode() in data:
        return True
    runs = re.findall(rb"[A-Za-z0-9+/]{24,}", data) if depth else []
    decoded = [base64.b64decode(it[: len(it) // 4 * 4]) for it in runs]
    decoded += [bytes.fromhex(it.decode()) for it in re.findall(rb"(?:[0-9a-fA-F]{2}){12,}", data)]
    return bool(runs) and holds(b"\n".join(decoded), text, depth - 1)


def plant_everywhere(cli):
    queuety.carry(tenant)
    runs = plant(PLANTED)
    flags = ["--secret", WEBHOOK_SECRET, "--queue", "hooks"]
    assert cli("webhook", "add", "job.buried", "http://127.0.0.1:9/", *flags).code == 0
    queuety.drain("default")
    # A burial that leaves its hook stored, with a copy of the payload.
    queuety.enqueue(fail.job(PLANTED), queue="stuck")
    database = default_client._open()
    worker = Heartbeat(database, ["stuck"], stale_timeout=3600)
    worker.beat()
    one_job = Request(capacities=[Capacity(runner=0, load=0.0, room=1)], limit=1)
    (job,) = database.write(exchange, worker.worker, one_job).batches[0].jobs
    burial = Outcome(job.id, job.claim, Verdict.GAVE_UP, fault=Fault("Lost", ""), has_hook=True)
    database.write(exchange, worker.worker, Request(outcomes=[burial]))
    return runs


def finish_everything(waiting):
    queuety.testing.travel(86401)
    queuety.signal(waiting, "first")
    queuety.pause("hooks")
    queuety.drain()
    state = queuety.find_workflow(waiting).state
    assert (state["signalled"], state["results"], state["copy"]) == (
        PLANTED,
        [PLANTED] * 2,
        PLANTED,
    )
    assert [it["text"] for it in events("echo")] == [PLANTED] * 5
    assert [it["text"] for it in events("hook")] == [PLANTED] * 2
    assert [it["tenant"] for it in events("callback")] == [PLANTED]
    assert len(events("echo", metadata={"text": PLANTED})) == 3


def test_a_dump_holds_no_planted_secret(database, cli):
    use(OLD)
    waiting, _ = plant_everywhere(cli)
    for text in (PLANTED, WEBHOOK_SECRET):
        assert not holds(dump(database), text)
    finish_everything(waiting)
    assert not holds(dump(database), PLANTED)
    assert queuety.get_job(1).result == queuety.get_job(1).progress["text"] == PLANTED


def test_plain_rows_open_and_a_rotation_encrypts_them_all(database, cli):
    waiting, _ = plant_everywhere(cli)
    assert holds(dump(database), PLANTED) and holds(dump(database), WEBHOOK_SECRET)
    for keys in ([OLD], [NEW, OLD]):
        use(*keys)
        assert counts(cli)[id_of(keys[0])] == 0
        assert cli("keys", "rotate").code == 0
        assert [key for key, count in counts(cli).items() if count] == [id_of(keys[0])]
        assert cli("keys", "rotate").out.startswith("encrypted 0 rows")
    if database.engine == "sqlite":
        database.execute("VACUUM")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert not holds(dump(database), PLANTED) and not holds(dump(database), WEBHOOK_SECRET)
    use(NEW)
    finish_everything(waiting)


def counts(cli):
    rows = json.loads(cli("keys", "status", "--format=json").out)
    return {it["key"]: sum(n for n in it.values() if isinstance(n, int)) for it in rows}


@on_sqlite
def test_the_status_counts_the_results_of_children(database, cli, job):
    use(OLD)
    job(lambda: queuety.gather([step_jobs.plain.job("a")]))
    queuety.drain()
    row = json.loads(cli("keys", "status", "--format=json").out)[0]
    assert (row["jobs"], row["child_results"]) == (2, 1)


@on_sqlite
def test_a_compensation_survives_a_rotation(database, cli):
    use(OLD)
    waiting, _ = plant_everywhere(cli)
    use(NEW, OLD)
    cli("keys", "rotate")
    use(NEW)
    queuety.find_workflow(waiting).cancel()
    queuety.drain("default")
    assert [(it["text"], it["metadata"]) for it in events("undo")] == [(PLANTED, {"text": PLANTED})]


@pytest.mark.engines("postgres", "mysql")
@pytest.mark.parametrize("restarts", [False, True])
def test_so_does_an_outcome_that_a_worker_left_unsettled(database, processes, cli, restarts):
    use(OLD)
    job_id = end_late.enqueue(PLANTED, restarts).id
    worker = processes.worker(app="encrypted_jobs", encryption_keys=OLD, shutdown_grace=0)
    await_event("start")
    with closing(database.connect()) as other:
        run(other, f"SELECT id FROM queuety_jobs WHERE id = {job_id} FOR UPDATE")
        set_flag()
        echo.enqueue("in the same runner, so the first job has ended").wait(40)
        worker.signal(signal.SIGTERM)
        assert worker.wait() == 0
    use(NEW, OLD)
    assert (cli("keys", "rotate").code, counts(cli)[id_of(OLD)]) == (0, 0)
    use(NEW)
    job = queuety.find_job(job_id)
    assert job.record().status == "processing"
    processes.drain(app="encrypted_jobs", encryption_keys=NEW)
    assert (job.record().result, len(events("end"))) == (PLANTED, 1 + restarts)
    assert values_of(job.stream()) == [PLANTED] * (1 + restarts)


def test_a_worker_without_the_key_passes_jobs_and_runs_on(database, travel, cli):
    use(NEW)
    job = echo.enqueue(PLANTED).id
    run = queuety.workflow("nap").delay(1).dispatch({"text": PLANTED})
    for keys in ([], [OLD]):
        use(*keys)
        travel(60)
        queuety.drain()
        record = queuety.get_job(job)
        assert (record.status, record.attempts) == ("pending", 0)
        assert id_of(NEW) in record.waiting_for and id_of(NEW) in record.payload
        assert queuety.find_workflow(run).status == "waiting"
    assert re.search(f"{id_of(NEW)} +missing", cli("keys", "status").out)
    assert "2 rows could not be read" in cli("keys", "rotate").err
    use(NEW)
    travel(60)
    queuety.drain()
    assert (queuety.wait(job), queuety.find_workflow(run).wait()) == (PLANTED, {"text": PLANTED})
    use(OLD)
    for wait in (lambda: queuety.wait(job), queuety.find_workflow(run).wait):
        with pytest.raises(queuety.ResultError, match=id_of(NEW)):
            wait()


def test_a_changed_value_buries_its_job(database):
    use(NEW)
    changed, sound = echo.enqueue("a").id, echo.enqueue("b").id
    ((stored,),) = database.execute(f"SELECT payload FROM queuety_jobs WHERE id = {changed}")
    flipped = b"A" if stored[40:41] != b"A" else b"B"
    database.store(
        "queuety_jobs", "payload", stored[:40] + flipped + stored[41:], f"id = {changed}"
    )
    queuety.drain()
    assert (queuety.get_job(changed).status, queuety.wait(sound)) == ("buried", "b")
    assert "changed after it was stored" in queuety.get_job(changed).error


@pytest.mark.parametrize("options", [{"unique": True}, {"debounce": 60}])
def test_jobs_stay_unique_across_encryption_and_rotation(database, cli, options):
    def dispatch(text):
        return queuety.enqueue(echo.job(text), **options)

    def key_of(job_id):
        return database.execute(f"SELECT unique_key FROM queuety_jobs WHERE id = {job_id}")

    plain, guessable = dispatch("before"), dispatch("after")
    plain_key = key_of(guessable)
    queuety.cancel(guessable)
    use(OLD)
    first = dispatch("after")
    assert key_of(first) != plain_key
    for keys in ([OLD], [OLD, NEW], [NEW, OLD], [NEW]):
        use(*keys)
        assert (dispatch("before"), dispatch("after")) == (plain, first)
        assert cli("keys", "rotate").code == 0


@pytest.mark.slow
def test_values_of_the_largest_size_fit_at_default_settings(database, cli):
    text = "x" * ((8 << 20) - 100)
    use(OLD)
    queuety.register("mirror", lambda payload: payload["text"])
    job_id = queuety.enqueue("mirror", {"text": text})
    fail.enqueue(text)
    queuety.drain()
    use(NEW, OLD)
    assert cli("keys", "rotate").code == 0
    use(NEW)
    assert queuety.wait(job_id) == events("hook")[0]["text"] == text


def test_a_run_that_went_on_under_the_new_key_no_longer_needs_the_old(database, cli):
    use(OLD)
    flow = queuety.workflow("order").wait_for_signal("first").wait_for_signal("second")
    run_id = flow.dispatch({"text": PLANTED})
    use(NEW, OLD)
    queuety.signal(run_id, "first", {"n": 1})
    assert counts(cli)[id_of(OLD)] == 1
    use(NEW)
    assert id_of(OLD) in queuety.find_workflow(run_id).error and id_of(OLD) in cli("doctor").out
    use(NEW, OLD)
    cli("keys", "rotate")
    use(NEW)
    queuety.signal(run_id, "second")
    assert queuety.find_workflow(run_id).wait(5) == {"text": PLANTED, "n": 1}


@pytest.mark.parametrize("damage", [lambda it: b"", lambda it: b"text", lambda it: it[:-9] + b'"'])
def test_a_damaged_hash_secret_is_replaced(database, damage):
    use(NEW)
    queuety.enqueue(echo.job("a"), unique=True)
    ((stored,),) = database.execute("SELECT secret FROM queuety_hash_secrets")
    database.store("queuety_hash_secrets", "secret", damage(stored), "1 = 1")
    assert len({queuety.enqueue(echo.job("b"), unique=True) for _ in range(2)}) == 1
    ((stored,),) = database.execute("SELECT secret FROM queuety_hash_secrets")
    assert len(keyring_of((NEW,)).decrypt(stored)) == 32


def test_a_start_with_the_wrong_key_costs_no_uniqueness(database, cli):
    ids = {}
    for key in (OLD, NEW):
        use(key)
        ids[key] = queuety.enqueue(echo.job(key), unique=True)
    for keys in ([NEW, OLD], [NEW]):
        use(*keys)
        assert {it: queuety.enqueue(echo.job(it), unique=True) for it in ids} == ids
        cli("keys", "rotate")


@on_sqlite
def test_a_schedules_job_stays_unique_as_encryption_begins(database):
    queuety.schedule(echo.job("a"), every=60, unique=True, queue="later")
    for keys in ([], [], [NEW], [NEW]):
        use(*keys)
        queuety.drain("default")
        queuety.testing.travel(61)
    assert len(queuety.list_jobs()) == 1


@on_sqlite
def test_a_worker_without_the_key_does_not_store_a_schedule_again(database, cli, monkeypatch):
    use(NEW)
    for texts, keys in ((["first", PLANTED], [NEW]), ([PLANTED], [NEW]), ([PLANTED], [])):
        use(*keys)
        monkeypatch.setattr(schedules, "_declared", {})
        for text in texts:
            queuety.schedule(echo.job(text), every=60)
        queuety.drain()
    assert not holds(dump(database), PLANTED)


@on_sqlite
def test_an_error_of_pydantics_does_not_quote_the_payload(database, caplog):
    class Strict(Login):
        region: str

    def receive(login: Strict):
        pass

    use(NEW)
    job_id = queuety.enqueue("strict", {"login": {"user": PLANTED, "password": "p" * 60}})
    queuety.task(name="strict")(receive)
    queuety.drain()
    assert "region" in queuety.get_job(job_id).error
    assert not re.search("plant|pppp", dump(database).decode("latin-1") + caplog.text)


@on_sqlite
@pytest.mark.parametrize("when", ["json", "always"])
def test_a_secret_that_its_model_shows_is_masked_too(database, when):
    class Shown(Login):
        @field_serializer("password", when_used=when)
        def show(self, value):
            return value.get_secret_value()

    @queuety.task(name=f"shown_{when}")
    def receive(login: Shown) -> int:
        return len(login.password.get_secret_value())

    use(NEW)
    job = receive.enqueue(Shown(user="ada", password="sesame"))
    queuety.drain()
    assert (job.wait(), queuety.get_job(job).payload["login"]["password"]) == (6, "**********")


def test_a_callers_transaction_can_be_the_first_to_hash(database):
    use(NEW)
    queuety.migrate()
    with closing(database.connect()) as connection:
        queuety.enqueue(echo.job("a"), unique=True, connection=connection)
        connection.rollback()
        first = queuety.enqueue(echo.job("a"), unique=True, connection=connection)
        connection.commit()
    assert queuety.enqueue(echo.job("a"), unique=True) == first


@on_sqlite
def test_a_secret_needs_encryption_and_is_masked_wherever_it_is_shown(database, cli, web, caplog):
    login, token = Login(user="ada", password="sesame"), SecretStr("t0ken")
    with pytest.raises(queuety.PayloadError, match="encryption_keys"):
        sign_in.enqueue(login, token)
    use(NEW)
    good, bad = sign_in.enqueue(login, token), sign_in.enqueue(login, token, fails=True)
    queuety.drain()
    assert good.wait().get_secret_value() == "sesamet0ken"
    assert queuety.get_job(good).payload["login"] == {"user": "ada", "password": "**********"}
    shown = [caplog.text, repr(queuety.list_jobs()), dump(database).decode(errors="replace")]
    shown += [
        web.page(it).html for it in ("/jobs", "/buried", f"/jobs/{good.id}", f"/jobs/{bad.id}")
    ]
    shown += [cli(*it, "--format=json").out for it in (["list"], ["log"], ["inspect", bad.id])]
    assert not re.search("sesame|t0ken", "".join(shown))
    assert "********** is wrong" in caplog.text
    assert [len(queuety.list_jobs(search=it)) for it in ("ada", "sesame")] == [2, 0]


@pytest.mark.parametrize("value", ["", " , ", "too-short", f"{NEW},too-short"])
def test_a_bad_setting_never_means_plain(sqlite, monkeypatch, value):
    monkeypatch.setenv("QUEUETY_ENCRYPTION_KEYS", value)
    with pytest.raises(queuety.SettingsError, match="encryption_keys") as raised:
        echo.enqueue("a")
    assert NEW not in str(raised.value) and "too-short" not in str(raised.value)


def test_a_rotation_is_safe_beside_workers_and_can_be_stopped(database, processes, cli):
    keys = f"{cli('keys', 'generate').out.strip()},{OLD}"
    use(OLD)
    texts = [f"text {n}" for n in range(1500)]
    ids = queuety.batch(map(echo.job, texts))
    flow = queuety.workflow("items").for_each("items", "encrypted_jobs.item", result_key="results")
    run_ids = [flow.dispatch({"items": texts[:40]}) for _ in range(5)]
    processes.worker(app="encrypted_jobs", workers=2, encryption_keys=keys)
    use(*keys.split(","))
    stopped = processes.queuety("keys", "rotate", encryption_keys=keys)
    until(lambda: counts(cli)[id_of(OLD)] < 1400)
    stopped.end()
    until(lambda: cli("keys", "rotate").code == 0)
    use(keys.split(",")[0])
    assert [queuety.find_workflow(it).wait(60)["results"] for it in run_ids] == [texts[:40]] * 5
    queuety.wait(ids[-1], 60)
    until(lambda: not queuety.stats()["processing"])
    done = queuety.list_jobs(handler="encrypted_jobs.echo", limit=2000)
    assert [(it.payload["text"], it.result, it.attempts) for it in done[::-1]] == [
        (it, it, 1) for it in texts
    ]
