"""What a request's path, query and form say."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import parse_qs

from queuety.model import validators
from queuety.model.errors import OptionError

T = TypeVar("T")
Facts = dict[str, Any]  # what a page's template is given

PAGE = 50  # rows
LONGEST_FORM = 1 << 20


class RequestParams:
    def __init__(self, fields: Mapping[str, list[str]]) -> None:
        self._fields = fields

    @classmethod
    def of(cls, fields: bytes, from_path: Mapping[str, str]) -> "RequestParams":
        if len(fields) > LONGEST_FORM:
            raise OptionError("a form may hold at most 1 MiB")
        path = {name: [value] for name, value in from_path.items()}
        return cls(parse_qs(fields.decode(errors="replace")) | path)

    def text(self, name: str) -> str:
        return self._fields.get(name, [""])[0]

    def every(self, name: str) -> list[str]:
        return self._fields.get(name, [])

    def optional(self, name: str, check: Callable[[str], T]) -> T | None:
        return validators.optional(name, check, self.text(name) or None)

    def number(self, name: str, default: int | None = None) -> int:
        text = self.text(name)
        return (
            default if default is not None and not text else validators.checked(name, _number, text)
        )

    def numbered(self, prefix: str) -> dict[int, int]:
        """For the prefix `job-`, the field `job-7=123` gives `{7: 123}`."""
        names = [name for name in self._fields if name.startswith(prefix)]
        return {validators.checked(it, _number, it[len(prefix) :]): self.number(it) for it in names}

    def repeated(self) -> dict[str, list[str]]:
        """The fields that would ask the same again."""
        return dict(self._fields)


def _number(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise ValueError("must be a whole number of up to 18 digits")
    return int(text)
