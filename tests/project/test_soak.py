"""A short run of `make chaos`, and proof that it can fail."""

import sys

import pytest
from support.servers import MySQL, PostgreSQL, find_program

pytestmark = pytest.mark.slow

SHORT = [sys.executable, "-m", "soak", "--jobs=1000", "--hits=7", "--seconds=90"]


def soak(processes, engine, *options):
    if engine != "sqlite":
        find_program(*{"postgres": PostgreSQL, "mysql": MySQL}[engine].program_names)
    process = processes.start(*SHORT, f"--engine={engine}", *options)
    return process.wait(190), process.output


def test_a_short_soak_finds_nothing_wrong(processes, engine):
    code, output = soak(processes, engine)
    assert (code, output.split()[-1]) == (0, "ok"), output


def test_nor_does_one_with_jobs_that_share_their_runners(processes):
    code, output = soak(processes, "sqlite", "--concurrency=8")
    assert (code, output.split()[-1]) == (0, "ok"), output


def test_nor_does_one_that_upgrades_from_the_release(processes):
    code, output = soak(processes, "postgres", "--upgrade")
    assert (code, output.split()[-1]) == (0, "ok"), output


@pytest.mark.parametrize(
    ("safeguard", "problem"),
    [
        ("fencing", "late result"),
        ("checkpoints", "step ran again"),
        ("digests", "wrong spending"),
        ("recovery", "stuck"),
        ("sequences", "out of order"),
        ("replacing", "stale payload"),
    ],
)
def test_it_fails_without_a_safeguard(processes, safeguard, problem):
    code, output = soak(processes, "postgres", f"--without={safeguard}", "--jobs=0")
    assert (code, f"'{problem}':" in output) == (1, True), output
