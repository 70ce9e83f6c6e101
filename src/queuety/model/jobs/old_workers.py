"""Keeping a job from a 0.1 worker, which ignores whatever it does not know.

Such a job is stored under its handler's name plus a suffix. To a 0.1 worker that name is unknown,
so it hands the job back unstarted, and spends no attempt. Later workers need no such help: they
leave alone any job with an option or a limit that they do not know.
"""

import re
from functools import lru_cache

from msgspec.structs import replace

from queuety.model.jobs.payload_notes import NOTES_START
from queuety.model.options import JobTemplate
from queuety.model.stored_json import raw_fields
from queuety.model.validators import MAX_NAME_LENGTH

SUFFIX = " (needs queuety 0.2)"

_OLD_OPTIONS = {
    *("queue", "priority", "max_attempts", "backoff", "timeout", "rate_limit", "concurrency_group"),
    *("concurrency_limit", "cost_units", "more_limits", "more_timeout", "tries", "catch", "trace"),
    *("tick", "receiver"),
}
_SAFE_TO_IGNORE = {"fair_key", "fair_weight", "backoff_jitter", "metadata", "schedule"}
_NOTE_THAT_CHANGES_A_VALUE = re.compile(rb'"(?:zone|fold|unset|call)":')
_BRANCH = b',"is_branch":true}'


def as_stored(template: JobTemplate, payload: bytes = b"{}") -> JobTemplate:
    is_new = has_new_encoding(payload) or (template.options and _has_new_option(template.options))
    return _with_suffix(template) if is_new else template


def suffixed_for(handler: str, options: bytes | None) -> str | None:
    """None if a job with these options needs no other name."""
    return suffixed(handler) if options and _has_new_option(options) else None


def has_new_encoding(payload: bytes) -> bool:
    notes_at = payload.find(NOTES_START)
    has_new_note = notes_at >= 0 and _NOTE_THAT_CHANGES_A_VALUE.search(payload, notes_at)
    return bool(payload[:1] != b"{" or has_new_note or payload.endswith(_BRANCH))


def without_suffix(handler: str) -> str:
    return handler.removesuffix(SUFFIX)


@lru_cache(maxsize=4096)
def _has_new_option(options: bytes) -> bool:
    return not raw_fields(options).keys() - _SAFE_TO_IGNORE <= _OLD_OPTIONS


@lru_cache(maxsize=4096)
def _with_suffix(template: JobTemplate) -> JobTemplate:
    return replace(template, handler=suffixed(template.handler))


def suffixed(handler: str) -> str:
    longer = without_suffix(handler) + SUFFIX
    return longer if len(longer) <= MAX_NAME_LENGTH else handler
