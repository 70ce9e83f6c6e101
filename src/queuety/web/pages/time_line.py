"""Where each of a job's steps lies between the start of the first and the end of the last."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from queuety.model.steps.records import StepRecord

_THINNEST = 0.6  # percent, so that a quick step shows beside a wait of days


class Bar(NamedTuple):
    step: StepRecord
    seconds: float
    left: float  # these two are percentages
    width: float


def time_line(steps: Sequence[StepRecord], now: datetime) -> list[Bar]:
    spans = [(it.started_at, max(it.finished_at or now, it.started_at)) for it in steps]
    if not spans:
        return []
    start = min(began for began, _ in spans)
    whole = (max(ended for _, ended in spans) - start).total_seconds() or 1.0
    scale = (100 - _THINNEST) / whole
    bars = []
    for step, (began, ended) in zip(steps, spans, strict=True):
        seconds, left = (ended - began).total_seconds(), (began - start).total_seconds() * scale
        bars.append(Bar(step, seconds, round(left, 1), round(seconds * scale + _THINNEST, 1)))
    return bars
