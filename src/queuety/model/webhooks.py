"""Webhooks: their events, and the jobs that deliver them."""

import base64
import binascii
import secrets
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Raw, Struct, json

from queuety.model.control_flow import BuryJob
from queuety.model.jobs.owners import INTERNAL, OF_A_BATCH, OF_A_RUN, Owner
from queuety.model.jobs.state_machine import Change
from queuety.model.jobs.states import Priority, State
from queuety.model.jobs.submission import JobSpec
from queuety.model.limits.limit import Limit, LimitKind, Limits
from queuety.model.options import JobTemplate, Options
from queuety.model.times import from_stored

Topic = Literal["job.completed", "job.failed", "job.buried", "workflow.failed"]

DELIVERY = "queuety.webhook"

_SECRET_PREFIX = "whsec_"
_SECRET_BYTES = range(24, 65)
_LONGEST_URL = 2048
BACKOFF = (5.0, 60.0, 300.0, 1800.0, 7200.0, 18000.0, 36000.0, 72000.0)
_TIMEOUT = 20.0
# So that a receiver which is down cannot keep every runner waiting on it.
_MOST_FAILURES, _FAILURE_WINDOW = 10, 300.0


class ReceiverGone(BuryJob):
    """It has answered 410, which asks for no more deliveries."""


class WebhookEvent(Struct):
    topic: Topic
    queue: str  # where its subject ran, and so where a worker is likely to be
    data: Mapping[str, object]


class WebhookMessage(Struct):
    """A delivery's payload."""

    id: str  # the same in every attempt
    body: Raw


class Webhook(Struct, frozen=True, omit_defaults=True):
    event: Topic
    url: str
    secret: str  # which may be encrypted
    queue: str | None = None
    id: int = 0
    is_disabled: bool = False

    def delivery(self, event: WebhookEvent, now: int) -> JobSpec:
        body = {"type": event.topic, "timestamp": from_stored(now), "data": event.data}
        message = WebhookMessage(f"msg_{secrets.token_hex(16)}", Raw(json.encode(body)))
        job = _template(self, self.queue or event.queue)
        return JobSpec(job, json.encode(message), Owner.WEBHOOK, self.id)


def events_of(change: Change) -> Iterator[WebhookEvent]:
    happened: dict[Topic, bool] = {
        "job.completed": change.state is State.COMPLETED,
        "job.failed": change.fault is not None,
        "job.buried": change.state is State.BURIED,
    }
    for topic in happened:
        if happened[topic] and change.job.owner_kind not in INTERNAL:
            yield WebhookEvent(topic, change.job.queue, _about(change))


def new_secret() -> str:
    return _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def key_of(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)
    except (binascii.Error, ValueError):
        key = b""
    if len(key) not in _SECRET_BYTES:
        raise ValueError(f"must be {_SECRET_PREFIX} and then 24 to 64 bytes in base64")
    return key


def receiver_url(url: str) -> str:
    if len(url) > _LONGEST_URL or not (url.isascii() and url.isprintable()) or " " in url:
        raise ValueError(f"must be at most {_LONGEST_URL:,} ASCII characters, with no spaces")
    try:
        parts = urlsplit(url)
        is_complete = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_complete = False
    if not is_complete:
        raise ValueError("must be http:// or https://, then a host and perhaps a port")
    if parts.username is not None:
        raise ValueError("must hold no user or password; the signature says who sent it")
    return url


@lru_cache(maxsize=64)
def _template(webhook: Webhook, queue: str) -> JobTemplate:
    options = Options(backoff=BACKOFF, timeout=_TIMEOUT, receiver=(webhook.url, webhook.secret))
    failure_limit = Limit(
        LimitKind.FAILURES, f"webhook {webhook.id}", _MOST_FAILURES, _FAILURE_WINDOW
    )
    priority = Priority.LOW if webhook.event == "job.completed" else Priority.URGENT
    stored = (json.encode(options), json.encode(Limits((failure_limit,))))
    return JobTemplate(DELIVERY, queue, priority.value, len(BACKOFF) + 1, True, *stored)


def _about(change: Change) -> dict[str, object]:
    job = change.job
    return {
        "id": job.id,
        "handler": job.handler,
        "queue": job.queue,
        "status": change.state.status,
        "attempts": job.attempts - change.refund,
        "max_attempts": job.max_attempts,
        "error": change.error,
        "batch_id": job.owner_id if job.owner_kind in OF_A_BATCH else None,
        "workflow_id": job.owner_id if job.owner_kind in OF_A_RUN else None,
    }
