"""Every option takes effect, by every way in which it can be set."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import get_type_hints

import pytest
from msgspec import json

import queuety
from queuety.default_client import default_client
from queuety.definitions.definition import DefinitionKeywords
from queuety.model.jobs.old_workers import SUFFIX
from queuety.model.option_keywords import ScheduleKeywords, StepKeywords
from queuety.model.options import Scope, options_for
from queuety.submit.job_specs import DispatchKeywords

LATER = datetime.now(UTC) + timedelta(days=1)
EVERY_OPTION = {name for scope in Scope for name in options_for(scope)}


def column(name, expected):
    return lambda row, in_worker: row[name] == expected


def limits(expected):
    return lambda row, in_worker: row["limits"] and json.decode(row["limits"]) == expected


def kept(**expected):
    """What these do once they are stored is tested with flow control."""
    return lambda row, in_worker: expected.items() <= json.decode(row["options"]).items()


# For each option: what to set, and how to see in the job's row or in a worker that it was obeyed.
CASES = {
    "queue": ({"queue": "mail"}, column("queue", "mail")),
    "priority": ({"priority": "high"}, column("niceness", -2)),
    "max_attempts": ({"max_attempts": 7}, column("max_attempts", 7)),
    "tries": ({"tries": 7}, column("max_attempts", 7)),
    "backoff": ({"backoff": 7200}, lambda row, in_worker: 7100 < in_worker().wait < 7300),
    "timeout": ({"timeout": 1e-6}, lambda row, in_worker: "timeout of 1e-06" in in_worker().error),
    "rate_limit": ({"rate_limit": (5, 60, "api")}, limits([[[3, "api", 5, 60, False]], 1])),
    "concurrency_group": ({"concurrency_group": "acme"}, limits([[[1, "acme", 0, 0, False]], 1])),
    "concurrency_limit": (
        {"concurrency_group": "acme", "concurrency_limit": 2},
        limits([[[1, "acme", 2, 0, False]], 1]),
    ),
    "cost_units": ({"cost_units": 4}, limits([[], 4])),
    "delay": ({"delay": 600}, lambda row, _: row["available_at"] - row["created_at"] == 600e6),
    "at": ({"at": LATER}, column("available_at", round(LATER.timestamp() * 1e6))),
    "unique": ({"unique": True}, lambda row, in_worker: row["unique_key"] is not None),
    "unique_while_processing": (
        {"unique": True, "unique_while_processing": False},
        column("unique_until_start", 1),
    ),
    "after": ({"after": 1}, column("waiting_on", 1)),
    "backoff_jitter": (
        {"backoff_jitter": 1, "backoff": 10**8},
        lambda row, in_worker: abs(in_worker().wait - 10**8) > 100,
    ),
    "retry_on": ({"retry_on": ()}, lambda row, in_worker: in_worker().status == "buried"),
    "fair_key": ({"fair_key": "acme"}, kept(fair_key="acme")),
    "fair_weight": ({"fair_key": "acme", "fair_weight": 3}, kept(fair_weight=3)),
    "sequence": ({"sequence": 7}, kept(sequence="7")),
    "sequence_on_failure": (
        {"sequence": 7, "sequence_on_failure": "continue"},
        kept(sequence_on_failure="continue"),
    ),
    "expires": ({"expires": timedelta(minutes=1)}, kept(expires=60)),
    "unique_for": ({"unique_for": 60}, lambda row, in_worker: row["unique_key"] is not None),
    "debounce": ({"debounce": 9}, lambda row, _: row["available_at"] - row["created_at"] == 9e6),
    "debounce_key": ({"debounce": 9, "debounce_key": "k"}, column("unique_until_start", 1)),
    "max_spend": ({"max_spend": 2.5}, kept(max_spend=2.5)),
    "metadata": ({"metadata": {"by": 7}}, kept(metadata='{"by":7}')),
    "debounce_max_wait": ({"debounce": 9, "debounce_max_wait": 20}, kept(debounce_max_wait=20)),
}


def fail(*arguments):
    raise RuntimeError("so that its backoff shows")


def by_keyword(name, options):
    queuety.register(name, fail, **options)
    queuety.enqueue(name)


def by_class_attribute(name, options):
    type("Failing", (queuety.Job,), {"job_name": name, "handle": fail, **options}).enqueue()


def by_config(name, options):
    members = {"job_name": name, "handle": fail, "config": lambda self: options}
    type("Failing", (queuety.Job,), members).enqueue()


def by_chain(name, options):
    queuety.chain([{"handler": name, **options}]).dispatch()


def by_schedule(name, options):
    queuety.schedule(name, every=60, **options)
    queuety.drain("unused")
    default_client._open().travel(61)
    queuety.drain("unused")


WAYS = {
    "keyword": (Scope.KEYWORD, by_keyword),
    "class": (Scope.CLASS, by_class_attribute),
    "config": (Scope.CLASS | Scope.KEYWORD, by_config),
    "enqueue": (Scope.DISPATCH, lambda name, options: queuety.enqueue(name, **options)),
    "batch": (Scope.DISPATCH, lambda name, options: queuety.batch([{"handler": name, **options}])),
    "tracked batch": (
        Scope.DISPATCH,
        lambda name, options: queuety.create_batch([{"handler": name, **options}]).dispatch(),
    ),
    "chain": (Scope.DISPATCH, by_chain),
    "schedule": (Scope.SCHEDULE, by_schedule),
    "step": (
        Scope.STEP,
        lambda name, options: queuety.workflow("flow").then(name, **options).dispatch(),
    ),
    "callback": (
        Scope.STEP,
        lambda name, options: queuety.create_batch([]).then(name, **options).dispatch(),
    ),
}


class Attempt:
    def __init__(self, row):
        queuety.drain(row["queue"])
        job = queuety.get_job(row["id"])
        self.error, self.status = job.error, job.status
        self.wait = (job.available_at - job.failures[0].failed_at).total_seconds()


def test_there_is_a_case_for_every_option():
    assert CASES.keys() == EVERY_OPTION


# Any other attribute of a class is its own business, so there nothing is refused.
PAIRS = [
    (it, way) for it in CASES for way in WAYS if way != "class" or it in options_for(Scope.CLASS)
]


@pytest.mark.parametrize(("option", "way"), PAIRS)
def test_an_option_takes_effect_or_is_refused(sqlite, option, way):
    (options, was_obeyed), (scope, dispatch) = CASES[option], WAYS[way]
    name = f"{option} by {way}"
    queuety.enqueue("a parent", queue="unserved")
    if not scope & (Scope.KEYWORD | Scope.CLASS):
        queuety.register(name, fail)

    needs_its_own_job = way in ("chain", "tracked batch", "step", "callback")
    may_be_merged = option.startswith(("unique", "debounce"))
    if (needs_its_own_job and may_be_merged) or option not in options_for(scope):
        with pytest.raises(queuety.OptionError, match=option.partition("_")[0]):
            dispatch(name, options)
        return

    dispatch(name, options)
    with closing(sqlite.connect()) as connection:
        connection.row_factory = sqlite3.Row
        (row,) = connection.execute(
            "SELECT * FROM queuety_jobs WHERE handler IN (?, ?)", [name, name + SUFFIX]
        )
    assert was_obeyed(row, lambda: Attempt(row))


@pytest.mark.parametrize(
    ("scope", "keywords", "others"),
    [
        (Scope.KEYWORD, DefinitionKeywords, {"middleware", "failed", "aliases"}),
        (Scope.STEP, StepKeywords, set()),
        (Scope.SCHEDULE, ScheduleKeywords, set()),
        (Scope.DISPATCH, DispatchKeywords, set()),
    ],
)
def test_type_checkers_know_the_same_options(scope, keywords, others):
    assert get_type_hints(keywords).keys() - others == options_for(scope).keys()
