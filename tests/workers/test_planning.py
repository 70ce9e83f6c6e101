"""What is claimed ahead, and for whom."""

from queuety.model.attempts import Candidate
from queuety.worker.admission import Allowance, History, Need, Needs
from queuety.worker.planning import HORIZON, Opening, plan

DURATIONS = {"quick": HORIZON / 10.5, "slow": 1.0}
NEEDS = Needs({"quick": Need(0.002, 0), "slow": Need(1, 0), "hungry": Need(1, 600)}, Need(1, 16))


def dealt(handlers, loads=(0.0,), attempts=0, payload_size=10, megabytes=1e9, **allowance):
    jobs = [
        Candidate(
            number,
            handler,
            0,
            attempts,
            3,
            True,
            None,
            None,
            "q",
            None,
            None,
            None,
            payload_size,
            None,
        )
        for number, handler in enumerate(handlers)
    ]
    openings = [Opening(runner, load, room=100) for runner, load in enumerate(loads)]
    made = plan(
        jobs, openings, DURATIONS, Allowance(NEEDS, megabytes=lambda: megabytes, **allowance)
    )
    return [[job.id for job in each.jobs] for each in made.assignments.values()]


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


def test_jobs_share_the_memory_that_is_left_and_others_pass_them_for_a_while():
    jobs, free = ["hungry", "hungry", "slow"], (0.0, 0.0, 0.0)
    assert dealt(jobs, free, megabytes=1000) == [[0], [2]]
    assert dealt(jobs, free, megabytes=1000, holds_the_line=True) == [[0]]
    assert dealt(["unseen", "slow"], free, megabytes=1, holds_the_line=True) == [[0], [1]]
    assert dealt(jobs, free, megabytes=-1, forces_one=True) == [[0], [2]]


def test_a_job_that_would_outlast_the_worker_is_passed_over():
    assert dealt(["slow", "quick"], seconds=0.5) == [[1]]


def test_a_handler_with_no_history_needs_what_others_do_for_its_cost():
    history = History()
    history.record("known", b"[[],2]", Need(10, 200))
    assert history.needs().of("new", b"[[],3]") == Need(15, 300)
    history.record("known", None, Need(2, 400))
    assert history.needs().of("known", None) == Need(9, 400)
