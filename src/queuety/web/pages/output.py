"""The stream and the artifacts on the page of a job or a run, and the stream's updates."""

from typing import Any, NamedTuple

from msgspec import json

from queuety.model.errors import UnreadableRow
from queuety.model.output.owners import OutputOwner
from queuety.model.text import printable
from queuety.store.db.transaction import Transaction
from queuety.store.output import artifact_records, scopes
from queuety.store.output.scopes import Scope
from queuety.store.reports import stream_tails
from queuety.store.reports.stream_tails import Bounds
from queuety.web.request_params import Facts

# A page is drawn again and again, so it has less of a stream than its script then asks for.
_IN_A_PAGE = Bounds(rows=1000, size=32 << 10)
_IN_AN_UPDATE = Bounds(rows=20_000, size=512 << 10)
_MOST_CHARACTERS = 200_000
_MOST_ARTIFACTS = 200


class StreamText(NamedTuple):
    text: str
    is_addition: bool  # to what the reader has; otherwise it replaces that
    is_cut: bool
    needs_new_line: bool  # before it, since it begins with JSON
    last_number: int


def section(tx: Transaction, owner: OutputOwner) -> Facts | None:
    """None for a job or run that has no output."""
    if not (scope := scopes.of_one(tx, owner)).head:
        return None
    try:
        stream, problem = _text(tx, owner, scope, 0, _IN_A_PAGE), None
    except UnreadableRow as error:
        stream, problem = None, str(error)
    artifacts = artifact_records.listed(tx, owner)
    return {
        "stream": stream if stream and (stream.text or stream.is_cut) else None,
        "problem": problem,
        "is_live": not scope.has_ended,
        "artifacts": artifacts[:_MOST_ARTIFACTS],
        "artifact_count": len(artifacts),
    }


def stream_update(tx: Transaction, owner: OutputOwner, after: int) -> bytes:
    """As JSON. It never waits for more, so that a viewer holds no thread."""
    update = _text(tx, owner, scopes.of_one(tx, owner), after, _IN_AN_UPDATE)
    return json.encode(update._asdict() | {"most_characters": _MOST_CHARACTERS})


def _text(
    tx: Transaction, owner: OutputOwner, scope: Scope, after: int, bounds: Bounds
) -> StreamText:
    values, is_addition, is_cut = stream_tails.read(tx, owner, scope, after, bounds)
    text = _joined(values)
    return StreamText(
        printable(text[-_MOST_CHARACTERS:]),
        is_addition and len(text) <= _MOST_CHARACTERS,
        is_cut or len(text) > _MOST_CHARACTERS,
        not isinstance(next((it for it in values if it != ""), ""), str),
        scope.head.last_number if scope.head else 0,
    )


def _joined(values: list[Any]) -> str:
    """Here rather than in the browser, which would round a large integer."""
    parts: list[str] = []
    for value in values:
        if not isinstance(value, str):
            start = "\n" if parts and not parts[-1].endswith("\n") else ""
            parts.append(f"{start}{json.format(json.encode(value), indent=0).decode()}\n")
        elif value:
            parts.append(value)
    return "".join(parts)
