"""The commands for streams, artifacts and spending."""

import csv
import io
import json
import os
import pty
import signal
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest
from output_jobs import (
    conclude,
    count_to,
    dies_in_its_second_turn,
    floods,
    introduce,
    say,
    spends,
    turn,
)
from support.events import PATIENCE, set_flag

import queuety
from queuety import current_job

on_sqlite = pytest.mark.engines("sqlite")
pytestmark = pytest.mark.usefixtures("database")

COMMAND = [sys.executable, "-m", "queuety"]
HOSTILE = "\x1b]0;title\x07\x9b2J\u202e\r"
BINARY = bytes(range(256)) * 5000  # of several parts


@queuety.task
def spends_in_steps():
    for name in "abc":
        turn(name)


def finished(handle):
    queuety.drain()
    return handle.id


def saving(job, **artifacts):
    return finished(job(lambda: [current_job().save_artifact(*it) for it in artifacts.items()]))


def on_a_terminal(*arguments):
    """Return the exit status, and all that the terminal was sent."""
    ours, theirs = pty.openpty()
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=theirs, stderr=theirs) as it:
        os.close(theirs)
        sent = b""
        with (
            suppress(OSError),
            os.fdopen(ours, "rb", 0) as terminal,
        ):  # which Linux raises at the end
            while more := terminal.read(4096):
                sent += more
    return it.returncode, sent.decode().replace("\r\n", "\n")


# Streams


def test_text_is_joined_and_other_values_have_lines_of_their_own(cli, job):
    job_id = finished(job(lambda: say("Hel", "lo", {"tool": "ž"}, None, "", 2**70, "bye")))
    assert cli("stream", job_id) == (0, f'Hello\n{{"tool": "ž"}}\nnull\n{2**70}\nbye\n', "")
    assert cli("stream", job_id, "--after", 6).out == "bye\n"


@on_sqlite
def test_no_format_lets_a_value_control_the_terminal(cli, job):
    job_id = finished(job(lambda: say(HOSTILE, [HOSTILE], "=1")))
    text, as_json, as_csv = outs = [
        cli("stream", job_id, "--format", it).out for it in ("table", "json", "csv")
    ]
    assert not set("".join(outs)) & set("\x1b\x07\x9b\u202e\r")
    assert text.splitlines()[0] == r"\x1b]0;title\x07\x9b2J\u202e\r"
    assert json.loads(text.splitlines()[1]) == [HOSTILE]
    assert [*map(json.loads, as_json.splitlines())][:2] == [
        {"number": 1, "value": HOSTILE, "discard_after": None},
        {"number": 2, "value": [HOSTILE], "discard_after": None},
    ]
    rows = [*csv.reader(io.StringIO(as_csv))]
    assert (rows[0], rows[3]) == (["number", "value", "discard_after"], ["3", "'=1", ""])
    assert json.loads(rows[2][1]) == [HOSTILE]


@on_sqlite
def test_it_follows_live_and_says_which_text_no_longer_holds(cli, processes):
    job_id = dies_in_its_second_turn.enqueue().id
    processes.worker(app="output_jobs")
    reader = processes.queuety("stream", job_id).await_output("b1b2")
    set_flag("die")
    assert reader.succeed().splitlines() == [
        "begina1a2a3betweenb1b2",
        '[queuety: this work is run again, so ignore the last 3 values above, from "betweenb1b2"]',
        "betweenb1b2b3end",
    ]
    assert cli("stream", job_id).out == "begina1a2a3betweenb1b2b3end\n"
    assert "ignore all that came after chunk 4]\nbetween" in cli("stream", job_id, "--after", 6).out
    assert '"discard_after": 4' in cli("stream", job_id, "--format=json").out


@on_sqlite
def test_it_fails_unless_the_job_completes(cli, job):
    def code():
        say("so far")
        raise queuety.BuryJob("no good")

    code, out, err = cli("stream", job_id := finished(job(code)))
    assert (code, out) == (1, "so far\n")
    assert f"job {job_id} is buried: " in err and "no good" in err
    queuety.cancel(other := spends.enqueue(1).id)
    assert cli("stream", other).code == 1 and "is cancelled" in cli("stream", other).err
    for missing in (404, 10**30):
        assert cli("stream", missing) == (1, "", f"queuety: there is no job {missing}\n")


@on_sqlite
def test_ctrl_c_ends_it_quietly(processes):
    job_id = count_to.enqueue(2, "never").id
    processes.worker(app="output_jobs")
    # A shell that runs the tests in the background has this ignored, and children inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    reader = processes.queuety("stream", job_id).await_output("1\n")
    signal.signal(signal.SIGINT, before)
    reader.signal(signal.SIGINT)
    assert (reader.wait(), reader.output.split()) == (130, ["0", "1"])


@on_sqlite
def test_and_so_does_a_closed_pipe(job, processes):
    ids = finished(floods.enqueue(100, 10_000)), saving(job, big=BINARY)
    for arguments in (["stream", str(ids[0])], ["artifact", str(ids[1]), "big"]):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([*COMMAND, *arguments], **pipes) as process:
            assert process.stdout.read(1)
            process.stdout.close()
            assert (process.stderr.read(), process.wait(PATIENCE)) == (b"", 1)


# Artifacts


def test_artifacts_are_listed_and_written(cli, job):
    job_id = saving(job, **{"a/b.csv": b"x,y\r\n", "big": BINARY})
    listed = json.loads(cli("artifact", job_id, "--format=json").out)
    assert [(it["name"], it["size"]) for it in listed] == [("a/b.csv", 5), ("big", len(BINARY))]
    assert "a/b.csv        5  text/csv" in cli("artifact", job_id).out
    assert cli("artifact", job_id, "a/b.csv").out == "x,y\r\n"
    assert cli("artifact", job_id, "big", "--output", "copy") == (0, "", "")
    assert Path("copy").read_bytes() == BINARY


@on_sqlite
def test_mistakes_are_named(cli, job):
    job_id = saving(job, report=b"x")
    assert cli("artifact", spends.enqueue(1).id).out == "no artifacts\n"
    for arguments, cause in (
        ([404], "there is no job 404"),
        ([job_id, "reprot", "--output", "copy"], "has no artifact 'reprot'"),
        ([job_id, "--output", "copy"], "needs the NAME"),
        ([job_id, "report", "--format=json"], "is for the list"),
        ([job_id, "report", "--output", "no/copy"], "cannot write to no/copy: No such file"),
        ([job_id, "report", "--output", "."], "cannot write to .: Is a directory"),
    ):
        ran = cli("artifact", *arguments)
        assert ran.code and cause in ran.err and not Path("copy").exists(), ran


@on_sqlite
def test_a_file_is_replaced_whole_or_not_at_all(cli, job, database):
    job_id = saving(job, big=BINARY, small=b"new")
    Path("out").mkdir()
    (file := Path("out/copy")).write_bytes(b"old")
    file.chmod(0o600)
    database.execute("DELETE FROM queuety_artifact_parts WHERE number = 2")
    assert "was replaced or removed" in cli("artifact", job_id, "big", "--output", file).err
    assert (file.read_bytes(), [*file.parent.iterdir()]) == (b"old", [file])
    Path("link").symlink_to(file)
    assert cli("artifact", job_id, "small", "--output", "link").code == 0
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"new", 0o600)


@on_sqlite
def test_a_large_one_is_never_all_in_memory(cli, job):
    job_id = saving(job, huge=bytes(40 << 20))
    tracemalloc.start()
    try:
        cli("artifact", job_id, "huge", "--output", "copy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 << 20 and Path("copy").stat().st_size == 40 << 20


@on_sqlite
def test_a_terminal_is_given_only_escaped_text(job, processes):
    job_id = saving(job, binary=BINARY, text="ž\x1b[2J\r\nend".encode())
    assert on_a_terminal("artifact", job_id, "text") == (0, "ž\\x1b[2J\nend\n")
    code, sent = on_a_terminal("artifact", job_id, "binary")
    assert code == 1 and sent.startswith("queuety: binary is not UTF-8 text; use --output")
    assert subprocess.check_output([*COMMAND, "artifact", str(job_id), "binary"]) == BINARY


# Spending


def test_a_cap_is_given_shown_and_raised(cli):
    job_id = int(cli("dispatch", f"{__name__}.spends_in_steps", "--max-spend", 15).out)
    queuety.drain()
    assert "\nspent         20 of 15\n" in cli("inspect", job_id).out
    for too_low, cause in ((19, "has already spent 20"), (-1, "must be a"), ("nan", "must be a")):
        assert cause in cli("retry", job_id, "--max-spend", too_low).err
        assert queuety.get_job(job_id).status == "buried"
    assert "has spent 20 of 30.5" in cli("retry", job_id, "--max-spend", 30.5).out
    queuety.drain()
    shown = json.loads(cli("inspect", job_id, "--format=json").out)
    assert (shown["status"], shown["spent"], shown["max_spend"]) == ("completed", 30, 30.5)


def test_inspect_tells_of_output_only_if_there_is_some(cli, job):
    plain, spender = count_to.enqueue(0).id, spends.enqueue(0.5).id
    writer = finished(job(lambda: (say("a"), current_job().save_artifact("a.txt", b"abc"))))
    outs = [cli("inspect", it).out for it in (plain, spender, writer)]
    assert ["\nspent         0.5\n" in it for it in outs] == [False, True, False]
    assert ["\nhas_stream    yes\n" in it for it in outs] == [False, False, True]
    assert ["artifact" in it for it in outs] == [False, False, True]
    assert "a.txt        3  text/plain" in outs[2]
    assert "spen" not in outs[0] and "stream" not in outs[0]


def test_runs_have_the_same_commands(cli):
    flow = queuety.workflow("report").then(introduce).then(conclude).max_cost_units(50)
    run_id = flow.dispatch({"intro_cost": 60})
    queuety.drain()
    code, out, err = cli("workflow", "stream", run_id)
    assert (code, out) == (1, "intro\n") and f"run {run_id} is failed: max_cost_units" in err
    assert "already spent 61" in cli("workflow", "retry", run_id, "--max-cost-units", 60).err
    assert cli("workflow", "retry", run_id, "--max-cost-units", 100).code == 0
    queuety.drain()
    assert cli("workflow", "stream", run_id, "--after", 1) == (0, "outro\n", "")
    assert "notes.txt" in cli("workflow", "artifact", run_id).out
    assert cli("workflow", "artifact", run_id, "notes.txt").out == "second"
    assert "there is no workflow run 404" in cli("workflow", "artifact", 404).err
