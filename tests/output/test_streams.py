"""Emitting and reading, under `drain()`."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

import output_jobs as jobs
import pytest
from output_jobs import first_time, say
from support.events import set_flag, until
from support.streams import Follower, discards_in, values_of

import queuety
from queuety import Chunk, aio
from queuety.durable.output import job_output
from queuety.store.output import chunks


@queuety.step
def speak(name, fails_once=False):
    say(f"{name}1")
    if fails_once and first_time(name):
        raise RuntimeError("cut short")
    say(f"{name}2")


def test_values_come_in_order_and_a_reader_can_go_on_from_any(database):
    handle = jobs.count_to.enqueue(5)
    queuety.drain()
    assert [*handle.stream()] == [Chunk(it + 1, it) for it in range(5)]
    for after in range(7):
        assert [it.value for it in handle.stream(after)] == [*range(after, 5)]
    assert values_of(handle.stream("3")) == [3, 4]
    assert values_of(handle.stream(None)) == values_of(handle.stream("")) == [*range(5)]


def test_any_json_value_comes_back_as_it_was(database, job):
    @dataclass
    class Usage:
        day: date

    values = [None, "", "\x00\n'\"%s é 🙂", 2**70, 0.1, [], {"a": [None]}, "\\/encrypted:0:0"]
    handle = job(lambda: say(*values, Usage(date(2027, 1, 1))))
    queuety.drain()
    assert values_of(handle.stream()) == [*values, {"day": "2027-01-01"}]


def test_a_drained_job_is_read_live(database):
    follower = Follower(jobs.count_to.enqueue(2, "flag"))
    with ThreadPoolExecutor() as pool:
        drained = pool.submit(queuety.drain)
        until(lambda: follower.values == [0, 1])
        set_flag()
        drained.result()
    assert follower.finish() == [0, 1, "after"]


def test_a_reader_can_give_up_on_a_quiet_stream(database, job):
    handle = job(lambda: (say("a"), queuety.wait_for_signal("go")))
    queuety.drain()

    async def read():
        chunks = aio.stream(handle, timeout=0.05)
        assert (await anext(chunks)).value == "a"
        await anext(chunks)

    chunks = handle.stream(timeout=0)
    assert next(chunks).value == "a"
    for read_on in (lambda: next(chunks), lambda: asyncio.run(read())):
        with pytest.raises(queuety.WaitTimeout, match="has emitted nothing for"):
            read_on()


def test_a_long_stream_is_read_whole_in_pages(database):
    handle = jobs.floods.enqueue(3000, 3000)
    queuety.drain()
    assert [len(it.value) for it in handle.stream()] == [3000] * 3000


def test_a_stream_ends_with_its_job_however_that_ends(sqlite, job):
    def fails():
        say("half")
        raise queuety.BuryJob("no")

    buried, cancelled = job(fails), jobs.count_to.enqueue(1)
    follower = Follower(cancelled)
    cancelled.cancel()
    queuety.drain()
    assert (values_of(buried.stream()), follower.finish()) == (["half"], [])
    queuety.delete(buried)
    with pytest.raises(queuety.JobNotFound):
        next(buried.stream())


def test_a_retried_job_discards_all_each_time(database, job):
    def fails_twice():
        say("a", "b")
        if queuety.current_job().attempt < 3:
            raise RuntimeError

    follower = Follower(handle := job(fails_twice))
    queuety.drain()
    assert follower.finish() == values_of(handle.stream()) == ["a", "b"]
    assert discards_in(handle.stream()) == [0]
    assert values_of([Chunk(1, "a"), *handle.stream(after=1)]) == ["a", "b"]


def test_a_retry_that_emits_nothing_still_discards(sqlite, job):
    handle = job(lambda: first_time("job") and (say("a"), 1 / 0))
    queuety.drain()
    assert [*handle.stream()] == [Chunk(2, None, 0)]


def test_a_replay_emits_nothing_that_it_has_passed(database, job, travel):
    def code():
        say("x")
        speak("a")
        say("x")
        try:
            queuety.sleep(60)
            say("x")
            speak("b", fails_once=True)
        finally:
            say("closed")

    handle = job(code)
    queuety.drain()
    travel(61)
    queuety.drain()
    assert values_of(handle.stream()) == ["x", "a1", "a2", "x", "x", "b1", "b2", "closed"]
    assert discards_in(handle.stream()) == [4]


@pytest.mark.parametrize("backoff", [0, 60])
def test_a_step_that_is_tried_again_discards_only_its_own(database, job, travel, backoff):
    @queuety.step(max_attempts=2, backoff=backoff)
    def flaky():
        speak("b", fails_once=True)

    handle = job(lambda: (speak("a"), say("-"), flaky()))
    queuety.drain()
    travel(61)
    queuety.drain()
    assert values_of(handle.stream()) == ["a1", "a2", "-", "b1", "b2"]
    assert discards_in(handle.stream()) == [3]


def test_the_chunks_of_a_step_whose_error_was_caught_hold(sqlite, job):
    def code():
        try:
            speak("a", fails_once=True)
        except RuntimeError:
            speak("b")
        speak("c", fails_once=True)

    handle = job(code)
    queuety.drain()
    assert values_of(handle.stream()) == ["a1", "b1", "b2", "c1", "c2"]


def test_a_saved_steps_chunks_survive_those_of_a_failed_one_among_them(database, job):
    @queuety.step(key=lambda name: name)
    async def interleaved(name):
        for number in range(3):
            say(f"{name}{number}")
            await asyncio.sleep(0)
        if name == "b" and first_time(name):
            raise RuntimeError

    async def branch(name):
        say(f"{name}<")
        await interleaved(name)

    async def code():
        await asyncio.gather(branch("a"), branch("b"))

    follower = Follower(handle := job(code))
    queuety.drain()
    assert follower.finish() == (values := values_of(handle.stream()))
    for name in "ab":
        assert [it[1] for it in values if it[0] == name] == [*"<012"]


def test_values_that_differ_on_a_replay_hide_no_later_one(sqlite, job, travel):
    def code():
        say(*(["a", "b"] if first_time("job") else ["c"]))
        queuety.sleep(60)
        say("a", "b")

    handle = job(code)
    queuety.drain()
    travel(61)
    queuety.drain()
    assert values_of(handle.stream()) == ["a", "b", "a", "b"]


def test_nor_does_a_task_that_emits_for_steps_lose_a_word(sqlite, job, travel):
    @queuety.step
    async def answer(words, text):
        for word in text.split():
            await words.put(word)
        await words.join()

    async def pump(words):
        while True:
            say(await words.get())
            words.task_done()

    async def code():
        pumping = asyncio.create_task(pump(words := asyncio.Queue()))
        try:
            await answer(words, "the cat sat")
            await aio.sleep(60)
            await answer(words, "the dog sat")
        finally:
            pumping.cancel()

    handle = job(code)
    queuety.drain()
    travel(61)
    queuety.drain()
    assert " ".join(values_of(handle.stream())) == "the cat sat the dog sat"


def test_a_fork_writes_again_what_is_outside_its_saved_steps(sqlite, job):
    save = lambda: queuety.current_job().save_artifact("report", b"whole")  # noqa: E731
    handle = job(lambda: (say("header"), speak("a"), save(), say("between"), speak("b")))
    queuety.drain()
    fork = handle.fork("speak#2")
    queuety.drain()
    assert values_of(fork.stream()) == ["header", "between", "b1", "b2"]
    assert fork.open_artifact("report").read() == b"whole"


def test_what_a_released_worker_has_recovered_is_discarded_as_the_job_starts(database, job):
    handle = job(lambda: (say("a"), first_time("job") and 1 / 0), max_attempts=1)
    queuety.drain()
    database.execute("UPDATE queuety_jobs SET state = 0, finished_at = NULL")
    queuety.drain()
    assert [*handle.stream()] == [Chunk(2, None, 0), Chunk(3, "a")]


def test_a_deploy_that_removes_a_step_neither_doubles_nor_hides(sqlite, job, travel):
    handle = job(lambda: (say(1), speak("a"), say(2), queuety.sleep(60), say(3)))
    queuety.drain()
    job.deploy(lambda: (say(1), say(2), queuety.sleep(60), say(3)))
    travel(61)
    queuety.drain()
    assert values_of(handle.stream()) == [1, "a1", "a2", 2, 3]


def test_a_thread_that_a_step_starts_emits_as_that_step(sqlite, job):
    @queuety.step
    def threaded():
        thread = threading.Thread(target=queuety.current_job().emit, args=["token"])
        thread.start()
        thread.join()

    handle = job(lambda: (threaded(), speak("a", fails_once=True)))
    queuety.drain()
    assert values_of(handle.stream()) == ["token", "a1", "a2"]


@queuety.task
def loops(left):
    say(left, left)
    if left:
        raise queuety.Restart(left - 1)


def test_a_restart_keeps_the_stream_and_counts_afresh(database, monkeypatch):
    monkeypatch.setattr(job_output, "MOST_CHUNKS", 2)
    handle = loops.enqueue(2)
    queuety.drain()
    assert [it.value for it in handle.stream()] == [2, 2, 1, 1, 0, 0]


def test_a_job_that_restarts_keeps_only_its_latest_chunks(database, monkeypatch):
    monkeypatch.setattr(chunks, "MOST_CHUNKS", 4)
    handle = loops.enqueue(5)
    queuety.drain()
    assert [it.value for it in handle.stream()] == [2, 2, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("value", "error"),
    [(object(), "emit: value"), ({"a": float("nan")}, "emit: value"), ("x" * 2**20, "1,048,576")],
    ids=["an object", "nan", "too large"],
)
def test_a_value_that_cannot_be_stored_is_refused(sqlite, job, value, error):
    handle = job(lambda: say("good", value), max_attempts=1)
    queuety.drain()
    assert handle.record().error.startswith("PayloadError") and error in handle.record().error
    assert values_of(handle.stream()) == ["good"]


@pytest.mark.parametrize(("limit", "most"), [("MOST_CHUNKS", 4), ("MOST_STREAM_BYTES", 16)])
def test_the_limits_count_what_holds_over_all_attempts(sqlite, job, monkeypatch, limit, most):
    monkeypatch.setattr(job_output, limit, most)
    handle = job(lambda: (speak("a"), speak("b", fails_once=True), say("zz")), max_attempts=2)
    queuety.drain()
    assert "the value was refused, since a job may emit" in handle.record().error
    assert values_of(handle.stream()) == ["a1", "a2", "b1", "b2"]


@pytest.mark.parametrize("after", [-1, 1.5, True, "x", 2**63])
def test_a_bad_after_is_refused_at_once(sqlite, after):
    with pytest.raises(queuety.OptionError, match="after must be the number of a chunk"):
        jobs.count_to.enqueue(1).stream(after)


def test_outside_a_job_nothing_happens(sqlite):
    assert jobs.spends(3) == 3
    jobs.count_to(3)
    queuety.current_job().save_artifact("a", b"")
    assert queuety.list_jobs() == []


def test_an_async_job_and_an_async_reader(database, travel):
    async def main():
        handle = await jobs.count_async.aenqueue(3)
        reading = asyncio.create_task(read(handle))
        while not reading.done():
            await aio.drain()
        parts = [it async for it in aio.read_artifact(handle, "count.txt")]
        return await reading, parts, [it.name for it in await aio.artifacts(handle.id)]

    async def read(handle):
        return [it async for it in aio.stream(handle, after=1)]

    chunks, parts, names = asyncio.run(main())
    assert (values_of(chunks), parts, names) == ([1, 2, "woke"], [b"3"], ["count.txt"])


def test_a_job_can_follow_its_childs_stream(database):
    handle = jobs.relays.enqueue()
    queuety.drain()
    assert values_of(handle.stream()) == [0, 1, 2]


def test_a_job_cannot_follow_its_own(sqlite, job):
    handle = job(lambda: [*queuety.find_job(queuety.current_job().id).stream()], max_attempts=1)
    queuety.drain()
    assert "its own stream" in handle.record().error


def test_under_eager_and_a_fake(sqlite):
    with queuety.testing.eager():
        handle = jobs.count_async.enqueue(2)
        assert values_of(handle.stream()) == [0, 1, "woke"]
        assert (handle.open_artifact("count.txt").read(), handle.record().spent) == (b"2", 2)
    with queuety.fake():
        handle = jobs.count_to.enqueue(2)
        with pytest.raises(queuety.DispatchError, match="no worker runs"):
            next(handle.stream())
        queuety.drain()
        assert values_of(handle.stream()) == [0, 1]
