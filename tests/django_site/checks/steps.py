"""Steps inside Django's tests."""

from django.db import transaction
from django.test import TestCase, TransactionTestCase

import queuety
from django_site.orders.models import Order

tries = []


def placed():
    return list(Order.objects.order_by("id").values_list("label", flat=True))


@queuety.step(transaction=True)
def place(label: str) -> int:
    order = Order.objects.create(label=label)
    confirm.dispatch(label)
    tries.append(label)
    if tries.count(label) == 1:
        raise OSError
    return order.pk


@queuety.step(transaction=True)
async def place_async(label: str) -> int:
    order = await Order.objects.acreate(label=label)
    tries.append(label)
    if tries.count(label) == 1:
        raise OSError
    return order.pk


@queuety.step(transaction=True)
def gives_up() -> None:
    transaction.set_rollback(True)


@queuety.step
def rename(order: Order) -> None:
    Order.objects.filter(pk=order.pk).update(label=f"{order.label}!")


@queuety.task
def confirm(label: str) -> None:
    Order.objects.create(label=f"confirmed {label}")


@queuety.task(backoff=0)
def checkout(label: str) -> str:
    rename(Order.objects.get(pk=place(label)))
    queuety.sleep(60)
    return queuety.gather([confirm.job("child")])[0] or queuety.wait_for_signal("go").data


@queuety.task(backoff=0)
async def checkout_async() -> None:
    await place_async("a")
    await queuety.aio.sleep(60)


@queuety.task(max_attempts=1)
def misuses(how: str) -> None:
    if how == "rollback":
        gives_up()
    with transaction.atomic():
        rename(Order(pk=1)) if how == "step" else queuety.sleep(1)


@queuety.step(transaction=True)
def report(label: str) -> None:
    job = queuety.current_job()
    job.emit("reporting")
    job.spend(1)
    job.save_artifact("report", bytes(1_200_000))
    place(label)


@queuety.task(backoff=0)
def imports() -> None:
    job = queuety.current_job()
    report("a")
    with transaction.atomic():
        Order.objects.create(label="b")
        for _ in range(5):
            job.emit("x" * 500_000)
        job.save_artifact("log", b"imported")


class Steps:
    def setUp(self):
        tries.clear()

    def test_a_transactional_step_commits_with_its_dispatch_and_its_checkpoint(self):
        handle = checkout.enqueue("a")
        queuety.drain()
        queuety.testing.travel(61)
        queuety.drain()
        with self.assertRaises(OSError), transaction.atomic():
            handle.signal("go", "lost")
            raise OSError
        with transaction.atomic():
            handle.signal("go", "kept")
        queuety.drain()
        assert handle.wait(0) == "kept"
        assert (placed(), tries) == (["a!", "confirmed a", "confirmed child"], ["a", "a"])

    def test_so_does_an_async_one(self):
        handle = checkout_async.enqueue()
        queuety.drain()
        queuety.testing.travel(61)
        queuety.drain()
        assert (handle.record().status, placed(), tries) == ("completed", ["a"], ["a", "a"])

    def test_a_step_or_a_wait_inside_the_jobs_own_block_is_refused(self):
        handles = [misuses.enqueue(how) for how in ("step", "wait", "rollback")]
        queuety.drain()
        errors = [it.record().error for it in handles]
        assert all("cannot be saved inside a transaction" in it for it in errors[:2]), errors
        assert "marked for rollback" in errors[2], errors
        assert not any(it.status == "completed" for each in handles for it in each.steps())

    def test_output_is_written_in_a_steps_transaction_and_in_the_jobs_own(self):
        handle = imports.enqueue()
        queuety.drain()
        chunks = [(it.discard_after, (it.value or "")[:9]) for it in handle.stream()]
        assert chunks == [(0, ""), (None, "reporting"), *[(None, "x" * 9)] * 5], chunks
        sizes = [(it.name, it.size) for it in handle.artifacts()]
        assert (sizes, handle.record().spent) == ([("log", 8), ("report", 1_200_000)], 2)

    def test_a_stream_is_not_awaited_in_the_transaction_that_keeps_its_job_from_workers(self):
        with (
            self.assertRaisesRegex(queuety.DispatchError, "after the commit"),
            transaction.atomic(),
        ):
            list(imports.enqueue().stream())

    def test_under_eager(self):
        tries.append("a")
        with queuety.testing.eager():
            handle = checkout.enqueue("a")
            handle.signal("go", "kept")
            assert handle.wait() == "kept"
        assert sorted(placed()) == ["a!", "confirmed a", "confirmed child"]


class InATestsTransaction(Steps, TestCase):
    pass


class WithCommits(Steps, TransactionTestCase):
    pass
