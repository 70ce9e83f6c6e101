"""Sending a webhook's message, signed as Standard Webhooks specifies."""

import base64
import hmac
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit, urlunsplit

from msgspec import json

from queuety.model.control_flow import RetryJob, seconds_in_header
from queuety.model.encryption import Keyring
from queuety.model.errors import QueuetyError
from queuety.model.jobs.attempts import ClaimedJob
from queuety.model.jobs.encrypted_options import recode_text
from queuety.model.options import dispatched_options
from queuety.model.text import span
from queuety.model.webhooks import BACKOFF, ReceiverGone, WebhookMessage, key_of, receiver_url

_SILENCE_SECONDS = 15.0
_LONGEST_WAIT = 86400.0


class DeliveryFailed(QueuetyError):
    """The receiver did not answer with success."""


class DeliveryPostponed(RetryJob):
    """The receiver has said when to try again."""

    def __init__(self, answer: str, after: float) -> None:
        super().__init__(after)
        self._answer = answer

    def __str__(self) -> str:
        return self._answer


def delivery(job: ClaimedJob, keyring: Keyring) -> Callable[[], None]:
    """Raises `MissingKey` or `ChangedValue` now."""
    url, secret = dispatched_options(job.options).receiver or ("", "")
    return partial(_deliver, job, url, recode_text(secret, keyring.decrypt))


def _deliver(job: ClaimedJob, url: str, secret: str) -> None:
    message = json.decode(job.payload, type=WebhookMessage)
    receiver = f"the receiver of webhook {job.owner_id}"
    try:
        status, retry_after = _post(
            receiver_url(url), bytes(message.body), _headers(message, secret)
        )
    except (OSError, HTTPException) as error:
        raise DeliveryFailed(f"{receiver} did not answer: {error}") from error
    answer = f"{receiver} answered {status}"
    if status == HTTPStatus.GONE:
        remedy = f"to turn it on again, run `queuety webhook enable {job.owner_id}`"
        raise ReceiverGone(f"{answer}, so the webhook is disabled; {remedy}")
    if status // 100 == 3:
        raise DeliveryFailed(f"{answer}, and no redirect is followed")
    if status // 100 == 2:
        return
    # Never sooner than usual, or a few seconds could use up all the attempts.
    usual = BACKOFF[min(job.attempt, len(BACKOFF)) - 1]
    if (asked := seconds_in_header(retry_after) or 0.0) > usual:
        answer += f", and asked for a wait of {span(asked)}"
        raise DeliveryPostponed(answer, min(asked, _LONGEST_WAIT))
    raise DeliveryFailed(answer)


def _headers(message: WebhookMessage, secret: str) -> dict[str, str]:
    timestamp = str(int(time.time()))
    signed = f"{message.id}.{timestamp}.".encode() + bytes(message.body)
    signature = base64.b64encode(hmac.digest(key_of(secret), signed, "sha256")).decode()
    return {
        "content-type": "application/json",
        "user-agent": "queuety",
        "webhook-id": message.id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{signature}",
    }


def _post(url: str, body: bytes, headers: dict[str, str]) -> tuple[int, str]:
    """This client, unlike urllib's, knows nothing of redirects or of other schemes."""
    parts = urlsplit(url)
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    with closing(kind(parts.netloc, timeout=_SILENCE_SECONDS)) as connection:
        target = urlunsplit(("", "", parts.path or "/", parts.query, ""))
        connection.request("POST", target, body, headers)
        with connection.getresponse() as response:
            return response.status, response.getheader("retry-after", "")
