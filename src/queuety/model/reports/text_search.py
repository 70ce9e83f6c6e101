"""What a search matches. It is done here, since each database has its own idea of case."""

import json
import re
import unicodedata
from contextlib import suppress

import msgspec

from queuety.model.jobs.payload_notes import NOTES_KEY, without_notes
from queuety.model.stored_json import split_fields
from queuety.model.text import printable

_JOB_ID = re.compile(r"(?:job\s*)?#?([0-9]{1,18})", re.IGNORECASE)
_STRING_OR_SPACE = re.compile(r'("(?:\\.|[^"\\])*"?)|\s+')
_NOTES = NOTES_KEY.encode()


class TextSearch:
    def __init__(self, text: str) -> None:
        self.job_id = int(found[1]) if (found := _JOB_ID.fullmatch(text)) else None
        self._as_text = _folded(printable(text))
        inside_a_string = json.dumps(text, ensure_ascii=False)[1:-1]
        self._as_json = {_folded(it) for it in (text, inside_a_string, _without_layout(text))}

    def is_in_text(self, text: str | None) -> bool:
        """As it is stored, or as a page shows it, with its lines run together."""
        if not text:
            return False
        shown = _folded(printable(text))
        return self._as_text in shown or self._as_text in " ".join(shown.split())

    def is_in_json(self, stored: bytes | None) -> bool:
        """Inside one of its strings, or in the JSON itself."""
        if stored is None or stored == b"null":  # which no page shows
            return False
        text = _folded(stored.decode(errors="replace"))
        return any(it in text for it in self._as_json)

    def is_in_payload(self, stored: bytes) -> bool:
        if _NOTES in stored:
            with suppress(msgspec.DecodeError, RecursionError, UnicodeError):  # a damaged row
                stored = msgspec.json.encode(without_notes(split_fields(stored)))
        return self.is_in_json(stored)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


def _without_layout(text: str) -> str:
    """A piece of indented JSON, such as `"order": 17`, as it is stored."""
    if not re.search(r'"[:,]|[\[{]|^[-\d.\s]+,[-\d.,\s\]]+$', text):
        return text
    opening = '"' if re.match('[^"]*"[:,]', text) else ""  # it begins inside a string
    return _STRING_OR_SPACE.sub(r"\1", opening + text).removeprefix(opening)
