"""The command for metrics."""

import dataclasses

import click

from queuety.cli.output import fields_of, format_option, print_rows
from queuety.cli.shared_flags import client_command
from queuety.default_client import default_client as client
from queuety.model import validators
from queuety.model.jobs.records import HandlerMetrics
from queuety.model.schedules.ticks import interval
from queuety.model.text import span

_COLUMNS = [field.name for field in dataclasses.fields(HandlerMetrics)]
_TIMES = ("mean_duration", "p95_duration", "mean_wait", "p95_wait")


@client_command("metrics")
@click.option(
    "--window", default="1h", metavar="INTERVAL", help="Such as 15m or 7d.  [default: 1h]"
)
@format_option
def metrics(window: str, style: str) -> None:
    """Show by handler how many jobs ended and how, how long they took, and what they spent."""
    seconds = validators.checked("--window", interval, window)
    found = client.metrics(seconds).values()
    rows = [_rounded(it) if style == "table" else fields_of(it) for it in found]
    print_rows(rows, _COLUMNS, style, f"no job has ended in the last {span(seconds)}")


def _rounded(figures: HandlerMetrics) -> dict[str, object]:
    times = {name: span(getattr(figures, name)) for name in _TIMES}
    return fields_of(figures) | times | {"error_rate": f"{figures.error_rate:.1%}"}


COMMANDS = (metrics,)
