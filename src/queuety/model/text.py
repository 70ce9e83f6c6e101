"""Making other people's text safe to store and to show."""

import re

# Compiled on first use, which would otherwise slow down `import queuety`.
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_PASSWORDS = r"(?i)(://[^:/]*:).*(?=@)|(password=)[^&\s]*"


def storable(text: str, limit: int) -> str:
    """Escape what some database refuses, and cut out the middle of anything over `limit`."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")


def printable(text: str) -> str:
    """Escape whatever a terminal would obey instead of show."""
    return re.sub(_CONTROLS, lambda found: ascii(found[0])[1:-1], text)


def printable_json(text: str) -> str:
    """As `printable`, but with JSON's escapes, so that the text is still valid JSON."""
    return re.sub(_CONTROLS, lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def shortened(note: str | None, length: int = 80) -> str:
    return f"{note[: length - 3]}..." if note and len(note) > length else note or ""


def without_password(url: str) -> str:
    return re.sub(_PASSWORDS, lambda found: f"{found[1] or found[2]}***", url)


def without_passwords(sentence: str) -> str:
    return " ".join(map(without_password, sentence.split(" ")))


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float | None) -> str:
    """A length of time, to about three digits."""
    if seconds is None:
        return ""
    for unit, length, least in (("d", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1)):
        if (number := seconds / length) >= least:
            return f"{number:.1f} {unit}" if number < 10 else f"{number:,.0f} {unit}"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.2g} ms"
