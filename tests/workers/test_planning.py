"""What is claimed ahead, and for whom."""

from queuety.model.attempts import Candidate
from queuety.worker.planning import HORIZON, Opening, plan

DURATIONS = {"quick": HORIZON / 10.5, "slow": 1.0}


def dealt(handlers, loads=(0.0,), attempts=0, payload_size=10):
    jobs = [
        Candidate(number, handler, 0, attempts, 3, True, None, None, payload_size)
        for number, handler in enumerate(handlers)
    ]
    openings = [Opening(runner, load, room=100) for runner, load in enumerate(loads)]
    return [[job.id for job in each.jobs] for each in plan(jobs, openings, DURATIONS).values()]


def test_quick_jobs_fill_the_horizon():
    assert dealt(["quick"] * 50) == [list(range(10))]


def test_they_are_shared_out():
    assert dealt(["quick"] * 4, loads=(0.0, 0.0)) == [[0, 2], [1, 3]]


def test_slow_unseen_and_large_jobs_go_one_to_a_free_slot():
    assert dealt(["slow", "unseen", "quick"], loads=(0.0, 0.0, 0.001)) == [[0], [1], [2]]
    assert dealt(["slow", "unseen", "slow"], loads=(0.0, 0.001)) == [[0]]
    assert dealt(["quick"] * 3, payload_size=8_000_000) == [[0]]


def test_a_last_attempt_is_never_claimed_ahead():
    assert dealt(["quick"] * 3, attempts=2) == [[0]]


def test_nothing_overtakes_a_job_that_does_not_fit():
    assert dealt(["quick", "slow", "quick"]) == [[0]]
