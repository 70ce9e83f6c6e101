"""Calling the store through the supervisor, so that jobs share a commit and need no connection."""

import itertools
import math
import time
from concurrent.futures import Future

from queuety.model.steps.store_calls import ClockPause, StoreAnswer, StoreCall
from queuety.runner.interrupts import Interrupter
from queuety.runner.pipes import SupervisorPipes
from queuety.runner.protocol import CallsStore, StoreAnswered

WAKES_AFTER_SECONDS = 0.5  # without a call, the supervisor may be letting reports gather


class StoreClient:
    """For one runner. Whoever reads its orders passes the answers on."""

    def __init__(self, link: SupervisorPipes) -> None:
        self._link = link
        self._numbers = itertools.count(1)
        self._unanswered: dict[int, Future[StoreAnswer]] = {}
        self._last_call_at = -math.inf

    def call(
        self, ticket: int, call: StoreCall, pause: ClockPause, interrupter: Interrupter
    ) -> Future[StoreAnswer]:
        number, now = next(self._numbers), time.monotonic()
        answer = self._unanswered[number] = Future()
        answer.set_running_or_notify_cancel()  # so that no cancelled task cancels it
        with interrupter.deferred():
            self._link.send(CallsStore(ticket, number, call, pause))
        if now - self._last_call_at > WAKES_AFTER_SECONDS:
            self._link.wake_supervisor()
        self._last_call_at = now
        return answer

    def pass_on(self, order: StoreAnswered) -> None:
        self._unanswered.pop(order.number).set_result(order.answer)
