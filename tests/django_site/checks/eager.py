"""Eager mode, the clock, and the language and time zone, in Django's tests."""

import unittest
from contextlib import suppress
from datetime import timedelta
from unittest import mock

from django.conf import settings
from django.db import IntegrityError, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings
from django.utils import timezone, translation

import queuety
from django_site.orders import jobs
from django_site.orders.models import Order


def placed():
    return list(Order.objects.order_by("id").values_list("label", flat=True))


@queuety.task
def duplicate() -> None:
    with transaction.atomic():
        Order.objects.create(id=Order.objects.get().id, label="again")


@queuety.task
def locale() -> list[str]:
    return [
        translation.get_language(),
        timezone.now().astimezone(timezone.get_current_timezone()).tzname(),
    ]


class Eager:
    def test_a_job_runs_as_it_is_sent(self):
        jobs.place.dispatch("a")
        jobs.place_async.dispatch("b")
        assert placed() == ["a", "b"]

    def test_or_as_its_block_commits(self):
        with transaction.atomic():
            jobs.place.dispatch("a")
            with suppress(KeyError), transaction.atomic():
                jobs.place.dispatch("undone")
                raise KeyError
            with transaction.atomic():
                jobs.place.dispatch("b")
            assert placed() == []
        assert placed() == ["a", "b"]
        with suppress(KeyError), transaction.atomic():
            jobs.place.dispatch("undone")
            raise KeyError
        jobs.place.dispatch("c")
        assert placed() == ["a", "b", "c"]

    def test_its_exception_comes_after_the_commit(self):
        with self.assertRaises(IntegrityError), transaction.atomic():
            Order.objects.create(label="a")
            duplicate.dispatch()
            jobs.place.dispatch("b")
        assert placed() == ["a", "b"]

    def test_a_fake_still_comes_first(self):
        with queuety.fake(), override_settings(QUEUETY=settings.QUEUETY | {"kill_grace": 1}):
            jobs.place.dispatch("a")
        assert placed() == []

    def test_no_test_sees_anothers_jobs(self):
        queuety.enqueue(jobs.place.job("a"), unique_for=3600)
        assert (placed(), len(queuety.list_jobs())) == (["a"], 1)

    def test_nor_does_this_one(self):
        self.test_no_test_sees_anothers_jobs()

    async def test_in_async_code_too(self):
        await jobs.place_async.dispatch("a")
        await jobs.place.dispatch("b")
        assert await Order.objects.acount() == 2


@override_settings(QUEUETY=settings.QUEUETY | {"eager": True})
class EagerInATestCase(Eager, TestCase):
    pass


@override_settings(QUEUETY=settings.QUEUETY | {"eager": True})
class EagerWithRealCommits(Eager, TransactionTestCase):
    pass


@override_settings(QUEUETY=settings.QUEUETY | {"eager": True})
class EagerWithNoDatabase(SimpleTestCase):
    def test_no_test_sees_anothers_jobs(self):
        queuety.enqueue(locale.job())
        assert len(queuety.list_jobs()) == 1

    def test_nor_does_this_one(self):
        self.test_no_test_sees_anothers_jobs()

    def test_an_exception_with_no_caller_fails_its_test(self):
        def send():
            [queuety.dispatch("misspelt")]

        test = unittest.FunctionTestCase(send)
        ((_, traceback),) = test.run().errors
        assert "misspelt" in traceback


class Travel:
    def test_the_clock_moves_for_one_test(self):
        job = queuety.enqueue(jobs.place.job("a"), delay=3600)
        assert abs(queuety.get_job(job).created_at - timezone.now()) < timedelta(minutes=5)
        assert queuety.drain() == 0
        queuety.testing.travel(3601)
        self.assertEqual((queuety.drain(), placed()), (1, ["a"]))

    def test_and_again(self):
        self.test_the_clock_moves_for_one_test()


class TravelInATestCase(Travel, TestCase):
    pass


class TravelWithRealCommits(Travel, TransactionTestCase):
    def test_drain_never_locks_an_in_memory_database_under_a_job(self):
        with mock.patch("queuety.supervisor.maintenance.cleanup._FOLD_SECONDS", 0.0005):
            queuety.batch([jobs.place.job("a")] * 300)
            queuety.drain()
        assert queuety.stats()["completed"] == 300


@override_settings(QUEUETY=settings.QUEUETY | {"carry": ["language", "time_zone"]}, TIME_ZONE="UTC")
class Carried(TestCase):
    def test_the_language_and_the_time_zone(self):
        with translation.override("de"), timezone.override("Asia/Tokyo"):
            named = locale.enqueue()
        with timezone.override(timezone.get_fixed_timezone(90)):
            fixed = locale.enqueue()
        usual = locale.enqueue()
        with translation.override("fr"), timezone.override("Asia/Kolkata"):
            queuety.drain()
            assert translation.get_language() == "fr"
        assert [it.wait() for it in (named, fixed, usual)] == [
            ["de", "JST"],
            ["en-us", "UTC+01:30"],
            ["en-us", "UTC"],
        ]
