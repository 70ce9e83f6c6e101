"""Asking "are you sure?" with what is true now, and refusing the answer if that has changed."""

from queuety.model.errors import JobStateError
from queuety.model.hashing import hex_digest
from queuety.model.text import plural
from queuety.store.reports.action_impact import SideEffects
from queuety.web.request_params import RequestParams

_MOST_NAMED = 5


class Unconfirmed(JobStateError):
    """Its message is the question. To say yes, send the form again with `answer` as `confirmed`."""

    def __init__(self, question: str, answer: str) -> None:
        super().__init__(question)
        self.answer = answer


def confirm(params: RequestParams, question: str, about: object = None) -> None:
    """Raise unless the form says yes to this very question, or to one with the same `about`."""
    answer = hex_digest(repr(about or question).encode(), 8)
    if (given := params.text("confirmed")) != answer:
        changed = "Nothing was done, since things changed while you were asked. " if given else ""
        raise Unconfirmed(changed + question, answer)


def side_effects_text(effects: SideEffects, jobs: int) -> str:
    """As sentences to follow a question about ending that many jobs."""
    it = "it" if jobs == 1 else "them"
    sentences = (
        (effects.cancelled, f"That cancels {plural(effects.cancelled, 'job')} waiting on {it}."),
        (effects.batches, f"That counts as cancelled in {listed('batch', effects.batches)}."),
        (effects.runs, f"That counts as a failure in {listed('run', effects.runs)}."),
        (effects.compensating, f"If {listed('run', effects.compensating)} fails, it is undone."),
        (effects.uncompensated, f"That gives up undoing {listed('run', effects.uncompensated)}."),
    )
    return "".join(f" {sentence}" for is_so, sentence in sentences if is_so)


def described_retry(runs: list[int]) -> str:
    """As a sentence to follow a question about retrying jobs of these failed runs."""
    return (
        f" That also retries {listed('run', runs)}, with all its unfinished jobs." if runs else ""
    )


def listed(noun: str, ids: list[int]) -> str:
    more = f" and {len(ids) - _MOST_NAMED:,} more" if ids[_MOST_NAMED:] else ""
    return ", ".join(f"{noun} {it}" for it in ids[:_MOST_NAMED]) + more
