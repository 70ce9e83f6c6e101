from datetime import timedelta
from importlib import import_module

from django.conf import settings
from django.db import transaction
from django.test import TestCase, TransactionTestCase, override_settings
from django.utils import timezone
from support.events import labels

import queuety
from django_site.orders.tasks import Declined, add, api, count_orders, pay, rest

errors = import_module(f"{settings.TASKS_API}.exceptions")


class Backend(TestCase):
    def test_a_result_goes_from_ready_to_successful(self):
        result = add.using(queue_name="mail", priority=-7).enqueue(1, b=2)
        assert (result.status, result.attempts) == ("READY", 0)
        assert queuety.drain("mail") == 1
        result.refresh()
        assert (result.status, result.return_value, result.attempts) == ("SUCCESSFUL", [3], 1)
        assert result.enqueued_at <= result.started_at <= result.finished_at
        again = add.get_result(result.id)
        assert (again.args, again.kwargs, again.task) == ([1], {"b": 2}, result.task)
        assert labels("signal")[-3:] == [
            f"task_enqueued {result.id} READY",
            f"task_started {result.id} RUNNING",
            f"task_finished {result.id} SUCCESSFUL",
        ]

    def test_a_task_that_waits_has_not_finished(self):
        result = rest.enqueue()
        assert queuety.drain("mail") == 1
        assert labels("signal")[-1] == f"task_started {result.id} RUNNING"

    def test_a_dispatch_by_name_gives_keyword_arguments(self):
        job_id = queuety.enqueue(add.module_path, {"a": 1, "b": 2})
        queuety.drain()
        assert add.get_result(str(job_id)).return_value == [3]

    def test_a_dispatch_by_name_has_the_options_of_an_enqueue(self):
        ids = queuety.enqueue(rest.module_path), int(rest.enqueue().id)
        by_name, usual = (
            (it.queue, it.priority, it.max_attempts) for it in map(queuety.get_job, ids)
        )
        assert by_name == usual and (usual[0], usual[2]) == ("mail", 1)

    def test_every_priority_keeps_its_order(self):
        for priority in (0, 99, -100, 100, -1, 5):
            add.using(priority=priority).enqueue(priority)
        queuety.drain()
        assert labels("add")[-6:] == [100, 99, 5, 0, -1, -100]

    def test_run_after(self):
        when = timezone.now() + timedelta(hours=1)
        result = add.using(run_after=when).enqueue(1)
        assert (queuety.drain(), add.get_result(result.id).task.run_after) == (0, when)
        assert queuety.get_job(int(result.id)).available_at == when

    def test_a_failure_is_final_unless_the_backend_allows_more_attempts(self):
        failed, retried = pay.enqueue(), pay.using(backend="patient").enqueue()
        queuety.drain()
        failed.refresh()
        assert (failed.status, failed.errors[0].exception_class) == ("FAILED", Declined)
        assert "no funds" in failed.errors[0].traceback
        assert f"task_finished {failed.id} FAILED" in labels("signal")
        assert pay.get_result(retried.id).return_value == [retried.id, 1]
        dropped = add.enqueue(1e308, 1e308)  # infinity, which JSON cannot hold
        queuety.drain()
        dropped.refresh()
        assert dropped.status == "FAILED"
        assert dropped.errors[0].exception_class is queuety.ResultError

    def test_each_backend_says_which_errors_are_retried(self):
        results = [pay.using(backend=it).enqueue() for it in ("choosy", "patient", "choosy")]
        queuety.drain()
        statuses = [pay.get_result(it.id).status for it in results]
        assert statuses == ["FAILED", "SUCCESSFUL", "FAILED"]

    def test_what_is_not_its_own_is_refused(self):
        for result_id in ("404404", "x", "-1", str(queuety.enqueue("invoice"))):
            with self.assertRaises(errors.TaskResultDoesNotExist):
                api.default_task_backend.get_result(result_id)
        with self.assertRaises(errors.TaskResultMismatch):
            pay.get_result(add.enqueue(1).id)
        with self.assertRaises(TypeError):
            add.enqueue(timezone.now())

    async def test_async_callers(self):
        result = await count_orders.aenqueue()
        assert (await count_orders.aget_result(result.id)).status == "READY"

    def test_a_result_outlasts_its_queue_and_its_backend(self):
        mailed = add.using(queue_name="mail").enqueue(1)
        patient = add.using(backend="patient").enqueue(2)
        with override_settings(TASKS={"default": {"BACKEND": settings.BACKEND}}):
            assert add.get_result(mailed.id).task.queue_name == "mail"
            results = [add.get_result(it.id) for it in (mailed, patient)]
            assert queuety.drain() == 2
            for result in results:
                result.refresh()
        assert [result.return_value for result in results] == [[1], [2]]


class Enqueuing(TransactionTestCase):
    def check(self):
        result = add.enqueue(1)
        assert result == add.get_result(result.id)
        assert result.enqueued_at == queuety.get_job(int(result.id)).created_at

    def test_the_result_is_the_one_that_is_read_later(self):
        self.check()
        with transaction.atomic():
            self.check()
        with queuety.fake():
            self.check()
