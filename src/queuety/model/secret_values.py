"""Finding and masking the secrets in a payload or a result, such as pydantic's `SecretStr`.

The encoder writes a tab before each. To a JSON decoder that is white space, and the encoder writes
no other tab.
"""

import re
from collections.abc import Sequence

from msgspec import json

MARK = b"\t"
MASK = "**********"  # as pydantic shows a secret

# pydantic's errors quote their input, and cut it short, so a secret would not be found in it.
QUOTED_INPUT = re.compile(r"(?<=input_value=).*(?=, input_type=)")

Secrets = Sequence[str | re.Pattern[str]]

_SECRET = re.compile(rb'\t("(?:[^"\\]++|\\.)*+"|[^,\]}]++)')


def masked(stored: bytes) -> bytes:
    return _SECRET.sub(b'"%b"' % MASK.encode(), stored) if MARK in stored else stored


def secrets_in(stored: bytes) -> list[str]:
    """Each as it is and as `repr` spells it, the longest first."""
    values = {str(json.decode(it)) for it in _SECRET.findall(stored)}
    spellings = {each for it in values if it for each in (it, repr(it)[1:-1])}
    return sorted(spellings, key=len, reverse=True)


def without_secrets(text: str, secrets: Secrets) -> str:
    for it in secrets:
        text = text.replace(it, MASK) if isinstance(it, str) else it.sub(MASK, text)
    return text
