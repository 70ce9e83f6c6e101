"""Saving and reading artifacts."""

import io
import random
import tracemalloc
import zipfile
from pathlib import Path

import pytest
from output_jobs import first_time

import queuety
from queuety import current_job
from queuety.model.output.new_artifacts import PART_BYTES
from queuety.store.output import artifact_uploads

LARGE = random.Random(1).randbytes(3 * PART_BYTES + 5)


def save(*arguments, **keywords):
    current_job().save_artifact(*arguments, **keywords)


class Trickle:
    """Gives less than it is asked for, as a socket does. It cannot tell its size."""

    def __init__(self, data, then=None):
        self._file, self._then = io.BytesIO(data), then

    def read(self, size):
        if not (data := self._file.read(min(size, 100_000))) and self._then:
            raise self._then
        return data


def test_bytes_and_files_come_back_whole(database, job):
    sizes = (0, 1, PART_BYTES - 1, PART_BYTES, PART_BYTES + 1, len(LARGE))
    saved = {f"{size} bytes": LARGE[:size] for size in sizes}
    saved["looks encrypted"] = b'"\\/encrypted:00000000:AAAA"'
    Path("file").write_bytes(LARGE)

    def code():
        for name, data in saved.items():
            save(name, data)
        with Path("file").open("rb") as file:
            file.read(5)
            save("rest of a file", file)
        (written := io.BytesIO()).write(LARGE)
        save("just written", written)
        save("trickle", Trickle(LARGE))
        save("view", memoryview(bytearray(b"abc")))

    handle = job(code)
    queuety.drain()
    saved |= {"rest of a file": LARGE[5:], "just written": LARGE, "trickle": LARGE, "view": b"abc"}
    assert {it.name: it.size for it in handle.artifacts()} == {k: len(v) for k, v in saved.items()}
    assert all(handle.open_artifact(name).read() == data for name, data in saved.items())


def test_names_are_distinct_and_types_are_guessed(database, job):
    names = ["a.csv", "A.csv", "a.csv ", "../ü/%s.tar.gz"]
    handle = job(lambda: [save(it, b"") for it in names] and save("z", b"", "text/x; charset=a"))
    queuety.drain()
    assert [(it.name, it.content_type) for it in handle.artifacts()] == [
        ("../ü/%s.tar.gz", "application/octet-stream"),
        ("A.csv", "text/csv"),
        ("a.csv", "text/csv"),
        ("a.csv ", "application/octet-stream"),
        ("z", "text/x; charset=a"),
    ]
    with pytest.raises(queuety.NotFound, match=r"job \d+ has no artifact 'a.cs'; .*a.csv"):
        handle.open_artifact("a.cs")


def test_the_file_serves_a_library_that_seeks(sqlite, job):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writing:
        writing.writestr("large", LARGE)
        writing.writestr("lines", "a\nb\n")
    handle = job(lambda: save("all.zip", archive))
    queuety.drain()
    with handle.open_artifact("all.zip") as file, zipfile.ZipFile(file) as reading:
        assert (reading.read("lines"), reading.read("large") == LARGE) == (b"a\nb\n", True)
        assert file.artifact.content_type == "application/zip"


def test_the_same_name_replaces_it_but_not_under_a_reader(database, job, travel):
    def code():
        for data in (b"a", b"b", LARGE):
            save("report", data)
        queuety.wait_for_signal("go")
        save("report", b"last")

    handle = job(code)
    queuety.drain()
    assert database.count("queuety_artifact_parts") == 4
    early, late = handle.open_artifact("report"), handle.open_artifact("report")
    handle.signal("go")
    queuety.drain()
    assert (handle.open_artifact("report").read(), early.read() == LARGE) == (b"last", True)
    travel(301)
    queuety.purge()
    assert database.count("queuety_artifact_parts") == database.count("queuety_artifacts") == 1
    with pytest.raises(queuety.NotFound, match="replaced or removed"):
        late.read()


def test_a_replay_does_not_put_back_what_a_step_has_replaced(sqlite, job):
    @queuety.step
    def finish():
        save("report", b"final")

    handle = job(lambda: (save("report", b"draft"), finish(), first_time("job") and 1 / 0))
    queuety.drain()
    assert handle.open_artifact("report").read() == b"final"


def test_nor_does_it_pass_over_a_later_one_for_one_that_it_has_skipped(sqlite, job, travel):
    async def code():
        if first_time("job"):
            await current_job().asave_artifact("report", b"draft")
        await queuety.aio.sleep(60)
        await current_job().asave_artifact("report", b"final")

    handle = job(code)
    queuety.drain()
    travel(61)
    queuety.drain()
    assert handle.open_artifact("report").read() == b"final"


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (lambda: LARGE + b"x", "larger than max_artifact_bytes"),
        (lambda: io.BytesIO(LARGE + b"x"), "larger than max_artifact_bytes"),
        (lambda: Trickle(LARGE + b"x"), "larger than max_artifact_bytes"),
        (lambda: Trickle(LARGE, then=OSError("disk")), "OSError: disk"),
        (lambda: "text", "must be bytes or a binary file, not a str"),
        (lambda: io.StringIO("text"), "must be bytes or a binary file, not a StringIO"),
    ],
)
def test_a_refused_one_leaves_the_old_one_and_nothing_else(database, job, data, error):
    queuety.configure(max_artifact_bytes=len(LARGE))
    handle = job(lambda: (save("report", b"old"), save("report", data())), max_attempts=1)
    queuety.drain()
    assert error in handle.record().error
    assert handle.open_artifact("report").read() == b"old"
    assert database.count("queuety_artifact_parts") == database.count("queuety_artifacts") == 1


@pytest.mark.parametrize(
    ("name", "kind"), [("", None), ("a\nb", None), ("x" * 256, None), ("a", "text/x\r\nA: b")]
)
def test_a_bad_name_or_type_is_refused(sqlite, job, name, kind):
    handle = job(lambda: save(name, b"", kind), max_attempts=1)
    queuety.drain()
    assert handle.record().error.startswith("OptionError")


def test_too_many_are_refused_but_one_can_still_be_replaced(sqlite, job, monkeypatch):
    monkeypatch.setattr(artifact_uploads, "MOST_ARTIFACTS", 2)
    handle = job(lambda: [save(it, it.encode()) for it in "abac"], max_attempts=1)
    queuety.drain()
    assert "the artifact c was refused, since a job may save 2" in handle.record().error
    assert [it.name for it in handle.artifacts()] == ["a", "b"]


def test_a_cancelled_job_saves_none(database, job):
    def code():
        queuety.cancel(current_job().id)
        save("report", LARGE)

    handle = job(code)
    queuety.drain()
    assert (handle.record().status, handle.artifacts()) == ("cancelled", [])


def test_memory_does_not_grow_with_its_size(database, job):
    with Path("file").open("wb") as file:
        file.truncate(40 << 20)

    def code():
        with Path("file").open("rb") as file:
            tracemalloc.start()
            save("large", file)

    handle, size = job(code), 0
    try:
        queuety.drain()
        with handle.open_artifact("large") as file:
            while part := file.read(1 << 16):
                size += len(part)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    assert size == 40 << 20


@pytest.mark.engines("postgres", "mysql")
@pytest.mark.parametrize("arrives", [False, True])
@pytest.mark.parametrize("marker", [b"INTO queuety_artifact_parts", b"SET claim=NULL"])
def test_a_commit_in_doubt_costs_no_attempt(database, proxy, job, marker, arrives):
    def code():
        proxy.cut_a_commit(marker, arrives)
        save("report", LARGE)

    queuety.configure(proxy.url)
    handle = job(code, max_attempts=1)
    queuety.drain()
    assert (handle.wait(0), handle.open_artifact("report").read() == LARGE) == (None, True)
    assert (proxy.cuts, database.count("queuety_artifact_parts")) == (1, 4)
