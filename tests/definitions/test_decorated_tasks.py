"""A task under decorators runs as a direct call would."""

import functools
import json
import logging
from contextlib import contextmanager
from datetime import date
from unittest import mock

import pytest

import queuety

pytestmark = pytest.mark.engines("sqlite")

DAY = date(2030, 1, 31)


class Session:
    def __repr__(self):
        return "session"


def wrapping(make):
    return lambda function: functools.wraps(function)(make(function))


@wrapping
def supplies_first(function):
    def wrapper(*args, **kwargs):
        return function(Session(), *args, **kwargs)

    return wrapper


@wrapping
def supplies_last(function):
    def wrapper(*args):
        return function(*args, Session())

    return wrapper


@wrapping
def supplies_keyword(function):
    async def wrapper(*args, **kwargs):
        return function(*args, session=Session(), **kwargs)

    return wrapper


@wrapping
def supplies_if_missing(function):
    def wrapper(*args, **kwargs):
        kwargs.setdefault("session", Session())
        return function(*args, **kwargs)

    return wrapper


@wrapping
def supplies_by_rebinding(function):
    def wrapper(*args, **kwargs):
        args = (Session(), *args)
        return function(*args, **kwargs)

    return wrapper


@wrapping
def shows_the_call(function):
    def wrapper(*args, **kwargs):
        return repr((args[0:], sorted(kwargs.items()), function(*args, **kwargs)))

    return wrapper


@wrapping
def logs_the_call(function):
    def wrapper(*args, **kwargs):
        logging.getLogger("shop").info("%s %s", args, kwargs, extra={"keys": sorted(kwargs)})
        return function(*args, **kwargs)

    return wrapper


@wrapping
def supplies_through_a_helper(function):
    def supply(keywords):
        keywords["session"] = Session()

    def wrapper(*args, **kwargs):
        supply(kwargs)
        return function(*args, **kwargs)

    return wrapper


@wrapping
def converts(function):
    def wrapper(*args, **kwargs):
        return function(date.fromisoformat(args[0]), *args[1:], **kwargs)

    return wrapper


@wrapping
def takes_more(function):
    def wrapper(tenant, *args, force=False, **kwargs):
        return repr((tenant, force, kwargs.pop("trace", None), function(*args, **kwargs)))

    return wrapper


@wrapping
def takes_the_first(function):
    def wrapper(*args):
        return repr((args[0], function(*args[1:])))

    return wrapper


@wrapping
def has_its_own_names(function):
    def wrapper(when, times=2):
        return function(Session(), when) * times

    return wrapper


@wrapping
def through_a_helper(function):
    def attempt(call, *args, **kwargs):
        return call(*args, **kwargs)

    def wrapper(*args, **kwargs):
        return attempt(function, *args, **kwargs)

    return wrapper


@contextmanager
def around():
    yield


def leading(db: Session, day: date, n: int = 1):
    return repr((db, day, n))


def trailing(day: date, session: Session):
    return repr((day, session))


def optional(day: date, session: Session | None = None):
    return repr((day, session))


def plain(day: date, n: int = 1):
    return repr((day, n))


def numbers(db, total: float, count: int) -> int:
    return repr((total, count))


def variadic(day: date, /, n: int = 1, *days: date, **named: date):
    return repr((day, n, days, named))


def as_task(function, request, **options):
    return queuety.task(name=request.node.name, **options)(function)


def call(*args, **kwargs):
    return args, kwargs


CALLS = {
    "first": (supplies_first(leading), [call(DAY), call(DAY, 2), call(n=3, day=DAY)]),
    "last": (supplies_last(trailing), [call(DAY)]),
    "keyword": (supplies_keyword(trailing), [call(DAY), call(day=DAY)]),
    "keyword with a default": (supplies_keyword(optional), [call(DAY)]),
    "if missing": (supplies_if_missing(trailing), [call(DAY), call(DAY, session="mine")]),
    "if missing, with a default": (
        supplies_if_missing(optional),
        [call(DAY), call(DAY, session=None)],
    ),
    "rebinding": (supplies_by_rebinding(leading), [call(DAY), call(DAY, 2), call(DAY, n=2)]),
    "shifted hints": (supplies_by_rebinding(numbers), [call(2.5, 3)]),
    "supplying helper": (supplies_through_a_helper(trailing), [call(DAY)]),
    "logged": (logs_the_call(plain), [call(DAY)]),
    "as given": (shows_the_call(plain), [call(DAY), call(DAY, 1), call(DAY, n=1), call(day=DAY)]),
    "variadic": (shows_the_call(variadic), [call(DAY), call(DAY, 1, DAY), call(DAY, day=DAY, n=2)]),
    "converts": (converts(plain), [call("2030-01-31"), call("2030-01-31", n=2)]),
    "takes more": (takes_more(plain), [call("a", DAY), call("a", DAY, 2, force=True, trace="t")]),
    "takes the first": (takes_the_first(plain), [call("a", DAY), call("a", DAY, 2)]),
    "own names": (has_its_own_names(leading), [call(DAY), call(when=DAY, times=1)]),
    "stacked": (shows_the_call(supplies_first(around()(leading))), [call(DAY, n=2)]),
    "helper": (through_a_helper(plain), [call(DAY)]),
    "cached": (functools.cache(supplies_first(leading)), [call(DAY), call(DAY, n=2)]),
    "patched": (mock.patch("os.getlogin", Session)(plain), [call(DAY)]),
}


@pytest.mark.parametrize("name", CALLS)
def test_what_works_as_a_direct_call_works_as_a_job(database, request, name):
    function, calls = CALLS[name]
    task = as_task(function, request, max_attempts=1)
    for args, kwargs in calls:
        direct = function(*args, **kwargs)
        if not isinstance(direct, str):
            with pytest.raises(StopIteration) as stopped:
                direct.send(None)
            direct = stopped.value.value
        handle = task.enqueue(*args, **kwargs)
        queuety.drain()
        assert handle.wait() == queuety.dispatch_sync(task.job(*args, **kwargs)) == direct


@pytest.mark.parametrize(
    "name", ["first", "keyword", "as given", "stacked", "helper", "logged", "cached"]
)
def test_arguments_are_still_checked_where_a_decorator_passes_them_on(database, request, name):
    task = as_task(CALLS[name][0], request)
    with pytest.raises(queuety.PayloadError, match="field day"):
        task.enqueue(7)
    with pytest.raises(TypeError, match="day"):
        task.enqueue()
    with pytest.raises(TypeError, match="dya"):
        task.enqueue(DAY, dya=DAY)


def test_keys_hooks_and_uniqueness_go_by_the_parameters_names(database, request):
    def fails(db, tenant: str, n: int = 1):
        raise ValueError

    seen = []
    task = as_task(
        supplies_first(fails),
        request,
        max_attempts=1,
        concurrency_group=lambda tenant: seen.append(tenant) or tenant,
        failed=lambda job, exception: seen.append((job.tenant, job.n)),
    )
    unique = task.with_options(unique=True)
    assert (job := unique.enqueue("acme")) == unique.enqueue(n=1, tenant="acme")
    assert job.record().payload == {"tenant": "acme", "n": 1}
    queuety.drain()
    assert set(seen) == {"acme", ("acme", 1)}


def test_it_can_be_dispatched_by_name_and_be_a_step(database, request):
    def step(db, state):
        return {"db": repr(db), **state}

    by_name = as_task(supplies_if_missing(optional), request)
    job = queuety.enqueue(request.node.name, {"day": "2030-01-31"})
    run = (
        queuety.workflow("w")
        .then(queuety.task(name="step")(supplies_first(step)))
        .dispatch({"a": 1})
    )
    handler = queuety.handler("named")(supplies_first(step))
    named = queuety.enqueue("named", {"b": 2})
    queuety.drain()
    assert queuety.wait(job) == by_name(DAY)
    assert queuety.find_workflow(run).state == {"db": "session", "a": 1}
    assert queuety.wait(named) == handler({"b": 2})


def test_a_stored_call_survives_parameters_that_move(database):
    def before(payer: str, payee: str): ...

    def after(payee: str, payer: str, note: str = ""):
        return f"{payer} pays {payee}"

    job = queuety.task(name="before")(around()(before)).enqueue("a", "b")
    queuety.task(name="after")(around()(after))
    database.execute("UPDATE queuety_jobs SET handler = 'after'")
    queuety.drain()
    assert queuety.wait(job.id) == "a pays b"


def test_a_job_stored_with_no_note_of_its_call_still_runs(database, request):
    job = as_task(around()(variadic), request).enqueue(DAY)
    stored = json.dumps({"day": "2030-01-31", "n": 1, "days": ["2030-01-31"], "named": {}})
    database.execute(f"UPDATE queuety_jobs SET payload = CAST('{stored}' AS BLOB)")
    queuety.drain()
    assert job.wait() == variadic(DAY, 1, DAY)


def test_and_gets_every_stored_argument_by_keyword(database, request):
    job = as_task(shows_the_call(plain), request).enqueue(DAY)
    stored = json.dumps({"day": "2030-01-31", "n": 1})
    database.execute(f"UPDATE queuety_jobs SET payload = CAST('{stored}' AS BLOB)")
    queuety.drain()
    assert job.wait() == shows_the_call(plain)(day=DAY, n=1)


@pytest.mark.parametrize(
    "decorate",
    [queuety.task, queuety.task(name="a"), lambda it: queuety.task(classmethod(it))],
    ids=["bare", "named", "class method"],
)
def test_a_method_is_refused(decorate):
    with pytest.raises(queuety.DefinitionError, match=r"cannot go on the method .*no object"):

        class Mailer:
            @decorate
            def send(self, to: str): ...


class Mail:
    @staticmethod
    @queuety.task
    def send(to: str) -> str:
        return to


def test_a_static_method_is_a_task(database):
    job = Mail().send.enqueue("a")
    queuety.drain()
    assert job.wait() == Mail().send("a") == "a"


@wrapping
def may_be_dry(function):
    def wrapper(*args, dry: bool = False, **kwargs):
        return "dry" if dry else function(*args, **kwargs)

    return wrapper


@queuety.task
@may_be_dry
def double(n: int):
    return 2 * n


def test_a_dispatch_by_name_can_give_a_wrappers_own_parameter(database):
    ids = [queuety.enqueue(f"{__name__}.double", {"n": 1} | it) for it in ({}, {"dry": True})]
    with pytest.raises(queuety.PayloadError, match="has no field 'wet'"):
        queuety.enqueue(f"{__name__}.double", {"n": 1, "wet": True})
    queuety.drain()
    assert [*map(queuety.wait, ids)] == [2, "dry"]
