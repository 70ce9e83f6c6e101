"""The start of a stored payload, as a row in a list shows it."""

from queuety.model.notes import NOTES_KEY

_SHOWN = 200  # bytes
_NOTES = f'"{NOTES_KEY}":'.encode()  # always the last field

# More than is shown, so that notes which begin in the part shown are recognised.
BYTES_NEEDED = _SHOWN + len(_NOTES)


def payload_start(first_bytes: bytes) -> str:
    """Empty for a payload with no fields."""
    start, notes, _ = first_bytes.partition(_NOTES)
    if notes:
        start = start.removesuffix(b",") + b"}"
    text = start[:_SHOWN].decode(errors="ignore")  # the cut may have split a character
    return "" if text == "{}" else f"{text}…" if len(start) > _SHOWN else text
