"""Output is encrypted, and is removed with its owner."""

import output_jobs as jobs
import pytest
from output_jobs import say
from support.streams import values_of

import queuety
from queuety import current_job
from queuety.default_client import default_client
from queuety.model.encryption import new_key
from queuety.model.errors import MissingKey
from queuety.model.output.new_artifacts import PART_BYTES
from queuety.supervisor.maintenance.cleanup import remove_output

TABLES = ("outputs", "chunks", "artifacts", "artifact_parts")
SECRET = b"top secret" * 100_000


def counts(database):
    return [database.count(f"queuety_{it}") for it in TABLES]


def writes_everything():
    say("top secret", *["x" * 20_000] * 5)
    current_job().spend(1)
    current_job().save_artifact("file", SECRET)


def stored_data(database):
    tables = ("chunks", "artifact_parts")
    rows = (database.execute(f"SELECT data FROM queuety_{it}") for it in tables)
    return b"".join(bytes(data) for each in rows for (data,) in each)


def test_it_is_encrypted_and_its_key_can_be_rotated(database, job, cli):
    old, new = new_key(), new_key()
    queuety.configure(encryption_keys=old)
    job_id = job(writes_everything).id
    queuety.drain()
    assert b"top secret" not in stored_data(database)
    queuety.configure(encryption_keys=new)
    with pytest.raises(MissingKey, match=f"the stream of job {job_id}"):
        next(queuety.find_job(job_id).stream())
    with pytest.raises(MissingKey):
        queuety.find_job(job_id).open_artifact("file")
    queuety.configure(encryption_keys=[new, old])
    assert cli("keys", "rotate").code == 0
    queuety.configure(encryption_keys=new)
    handle = queuety.find_job(job_id)
    assert values_of(handle.stream()) == ["top secret", *["x" * 20_000] * 5]
    assert handle.open_artifact("file").read() == SECRET


def test_parts_that_have_changed_places_are_refused(sqlite, job):
    handle = job(lambda: current_job().save_artifact("file", bytes(3 * PART_BYTES)))
    queuety.drain()
    sqlite.execute("UPDATE queuety_artifact_parts SET number = 3 - number WHERE number > 0")
    with pytest.raises(queuety.JobStateError, match="its part 1 is damaged"):
        handle.open_artifact("file").read()


@pytest.mark.parametrize("how", ["purge", "delete", "SQL"])
def test_it_goes_with_its_job_and_no_other(database, job, how):
    gone = job(writes_everything)
    queuety.drain()
    kept = job(lambda: (writes_everything(), queuety.wait_for_signal("never")))
    queuety.drain()
    if how == "SQL":
        database.execute(f"DELETE FROM queuety_jobs WHERE id = {gone.id}")
    {"purge": lambda: queuety.purge(0), "delete": lambda: queuety.delete(gone)}.get(
        how, queuety.recover
    )()
    outputs, _, artifacts, parts = counts(database)
    assert (outputs, artifacts, parts, kept.open_artifact("file").read()) == (1, 1, 2, SECRET)
    queuety.delete(kept)
    assert counts(database) == [0] * 4


def test_a_runs_goes_with_the_run(database):
    queuety.workflow("report").run_workflow(
        queuety.workflow("child").then(jobs.introduce)
    ).dispatch()
    queuety.drain()
    queuety.recover()
    assert counts(database) == [2, 1, 1, 1]
    queuety.purge(0)
    assert counts(database) == [0] * 4


def test_a_large_one_is_removed_a_page_at_a_time(database, job):
    handle = job(lambda: current_job().save_artifact("file", bytes(70 * PART_BYTES)))
    queuety.drain()
    queuety.delete(handle)
    assert counts(database) == [0, 0, 1, 5]
    remove_output(default_client._open())
    assert counts(database) == [0] * 4


def test_a_new_job_with_an_old_id_inherits_nothing(sqlite, job):
    job(writes_everything)
    queuety.drain()
    sqlite.execute("DELETE FROM queuety_jobs")
    sqlite.execute("DELETE FROM sqlite_sequence WHERE name = 'queuety_jobs'")
    handle = jobs.count_to.enqueue(1)
    assert (handle.id, handle.artifacts()) == (1, [])
    queuety.drain()
    assert ([*handle.stream()], handle.artifacts()) == ([queuety.Chunk(1, 0)], [])
