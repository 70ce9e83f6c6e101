"""The stack of compensations. Each keeps the state as its own step left it."""

from msgspec import Raw, Struct, json

from queuety.model.owners import Template
from queuety.model.workflows.books import Books
from queuety.model.workflows.runs import Run, Shelf


class Undo(Struct):
    step: str
    job: Template
    state: Raw


def push(books: Books, run: Run, job: Template, state: bytes) -> None:
    _put(books, run, json.encode(Undo(run.node.name, job, Raw(state))))


def pop(books: Books, run: Run) -> Undo:
    run.progress.undos -= 1
    return json.decode(books.take(run, Shelf.UNDO, run.progress.undos), type=Undo)


def adopt(books: Books, run: Run, child: Run) -> None:
    """What a completed child did is from now on its parent's to undo."""
    for number in range(child.progress.undos):
        _put(books, run, books.take(child, Shelf.UNDO, number))
    child.progress.undos = 0


def _put(books: Books, run: Run, undo: bytes) -> None:
    books.put(run, Shelf.UNDO, run.progress.undos, undo)
    run.progress.undos += 1
