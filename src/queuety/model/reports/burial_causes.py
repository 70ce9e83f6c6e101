"""Telling which buried jobs share a cause, by what varies among their errors.

Errors of one handler and type, with the same punctuation, are compared word by word. Where they
differ, the word is either a detail, such as an id, or it tells causes apart, such as a status code.
When in doubt it tells them apart, so that "Retry all" does too little rather than too much.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from math import isqrt
from typing import NamedTuple

from queuety.model.hashing import hex_digest

Words = tuple[str, ...]

_MOST_WORDS = 50  # that are compared
_MANY = 10  # different values in one place
_MOST_CODES = 20
_REPEATS = 3  # a value that comes this often is not one job's own

_WORD = re.compile(r"(\w+(?:(?:[.+@-]|(?<=\d)[:,](?=\d))\w+)*)")
_ID = re.compile(r".*(?:[\d@]|[a-z][A-Z]+[a-z]?[A-Z]).*|[a-z]+_(?=.*[A-Z])[A-Za-z]{10,}")
_CODE = re.compile(r"[A-Za-z_]*-?\d{1,6}|\d\.\d\.\d+|[\dA-Z]{5}")
_STATUS = re.compile(r"(?:[A-Za-z]+-)?(?:[45]\d\d|30[1278])(?:-[\d.]+)?")  # of HTTP or SMTP
_MEASUREMENT = re.compile(r"\d+\.\d+[a-z]*|\d{4}-\d\d-\d\d.*|\d+:\d\d.*")  # or a time
_LEADING_CODE = re.compile(r"\d{3,5}|[A-Za-z_]+-?\d{1,5}")  # 1062, ORA-00942, or a missing key
_BEFORE_A_CODE = re.compile(r"(?i).*(?:http|status|code|errno|error|sqlstate|signal|exit\w* with)")


class Cause(NamedTuple):
    handler: str
    error: str  # its first line, with "…" for each detail
    details: int  # their places among its words, as bits
    ids: int  # those of the details that only an id can fill

    @property
    def key(self) -> str:
        """Enough for `cause_with_key` to recognise its jobs, whatever else is buried by then."""
        digest = hex_digest(repr(self).encode(), 8)
        return f"{digest}-{self.details:x}-{self.ids:x}"


class _Shape(NamedTuple):
    handler: str
    type_name: str
    gaps: Words  # before, between and after the words

    def cause(self, words: Words, details: int, ids: int) -> Cause:
        shown = ["…" if details >> at & 1 else word for at, word in enumerate(words)]
        line = "".join(gap + word for gap, word in zip(self.gaps, [*shown, ""], strict=True))
        return Cause(self.handler, self.type_name + line, details, ids)


def causes_of(errors: Sequence[tuple[str, str | None]]) -> list[Cause]:
    """One for each handler and error."""
    parsed = [_parsed(handler, error) for handler, error in errors]
    by_shape: dict[_Shape, list[Words]] = defaultdict(list)
    for shape, words in parsed:
        by_shape[shape].append(words)
    found: dict[tuple[_Shape, Words], Cause] = {}
    for shape, messages in by_shape.items():
        for group, details, ids in _grouped(messages):
            cause = shape.cause(group[0], details, ids)
            found |= dict.fromkeys(((shape, it) for it in group), cause)
    return [found[each] for each in parsed]


def cause_with_key(key: str, handler: str, error: str | None) -> Cause | None:
    """The cause that has this key, if the error is of it."""
    if not (found := re.fullmatch(r"\w+-([0-9a-f]{1,16})-([0-9a-f]{1,16})", key)):
        return None
    shape, words = _parsed(handler, error)
    cause = shape.cause(words, int(found[1], 16), int(found[2], 16))
    ids = (word for at, word in enumerate(words) if cause.ids >> at & 1)
    return cause if cause.key == key and all(map(_ID.fullmatch, ids)) else None


@lru_cache(maxsize=4096)
def _parsed(handler: str, error: str | None) -> tuple[_Shape, Words]:
    type_name, colon, message = (error or "").partition(": ")
    parts = _WORD.split(message.strip().partition("\n")[0], _MOST_WORDS)
    if len(parts) > 2 * _MOST_WORDS:
        parts[-1] = " …"
    return _Shape(handler, type_name + colon, tuple(parts[::2])), tuple(parts[1::2])


def _grouped(messages: list[Words]) -> Iterator[tuple[list[Words], int, int]]:
    """Each group, with the places of its details and of those that are all ids."""
    places = map(Counter, zip(*messages, strict=True)) if len(messages) > 1 else ()
    varying = {at: values for at, values in enumerate(places) if len(values) > 1}
    plain = {at: found for at in varying if (found := _plain_words(varying[at]))}
    if (telling := _telling_words(messages, varying, plain)) is None:
        yield messages, _as_bits(varying), _as_bits(varying.keys() - plain.keys())
        return
    at, values = telling
    by_value: dict[str | None, list[Words]] = defaultdict(list)
    for words in messages:
        by_value[words[at] if words[at] in values else None].append(words)
    for group in by_value.values():
        yield from _grouped(group)


def _telling_words(
    messages: list[Words], varying: dict[int, Counter[str]], plain: dict[int, Counter[str]]
) -> tuple[int, Counter[str]] | None:
    """A place, and the words there that tell causes apart. The surest signs are tried first."""
    places = sorted(varying, key=lambda at: len(varying[at]))
    # Plain words are details only if they are as varied as names, in a sentence that is not.
    is_one_sentence = len(plain) <= max(len(messages[0]) - len(varying), 1)
    for at in places:
        if at in plain and not (is_one_sentence and _are_names(plain[at], varying[at])):
            return at, plain[at]
    for at in places:
        if _look_like_codes(varying[at], " ".join(messages[0][max(at - 2, 0) : at])):
            return at, varying[at]
    for at in places:
        if _keep_coming_back(varying[at]):
            return at, varying[at]
    return None


def _plain_words(values: Counter[str]) -> Counter[str]:
    return Counter({word: count for word, count in values.items() if not _ID.fullmatch(word)})


def _are_names(plain: Counter[str], values: Counter[str]) -> bool:
    """Among many ids of random letters, a few pass for words by chance."""
    are_odd = all(count == 1 and not word[1:].islower() for word, count in plain.items())
    return _are_many(values if are_odd else plain)


def _keep_coming_back(values: Counter[str]) -> bool:
    is_few = len(values) < _MANY and _REPEATS * len(values) <= values.total()
    return is_few and not _mostly(_MEASUREMENT, values)


def _are_many(values: Counter[str]) -> bool:
    """Values count by their share, so that rare ones do not hide one that keeps coming back."""
    total = values.total()
    return total**2 >= max(_MANY, isqrt(total)) * sum(count**2 for count in values.values())


def _look_like_codes(values: Counter[str], words_before: str) -> bool:
    if len(values) > _MOST_CODES:
        return False
    if _BEFORE_A_CODE.fullmatch(words_before):
        return _mostly(_CODE, values)
    return _mostly(_STATUS if words_before else _LEADING_CODE, values) and not _are_many(values)


def _mostly(pattern: re.Pattern[str], values: Iterable[str]) -> bool:
    matches = [bool(pattern.fullmatch(value)) for value in values]
    return 2 * sum(matches) > len(matches)


def _as_bits(places: Iterable[int]) -> int:
    return sum(1 << at for at in places)
