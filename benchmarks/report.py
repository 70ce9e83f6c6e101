"""Printing figures as Markdown, and drawing the chart."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from trials import OURS, Figures, System


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def against_baselines(
    title: str, found: Mapping[str, Figures], *rows: tuple[str, str, str, str | None]
) -> None:
    """A row has a label, a format, its figure's name, and that of any figure to divide it by."""

    def cell(figures: Figures, form: str, name: str, baseline: str | None) -> str:
        ratio = f" ({figures[name] / figures[baseline]:.2f}x)" if baseline else ""
        return form.format(figures[name]) + ratio

    table(
        [title, *found],
        ([label, *(cell(it, *row) for it in found.values())] for label, *row in rows),
    )


def at_least(what: str, measured: float, target: float, form: str = "{:.2f}x") -> None:
    _verdict(what, form.format(measured), f"at least {form.format(target)}", measured >= target)


def at_most(what: str, measured: float, target: float, form: str = "{:.2f}x") -> None:
    _verdict(what, form.format(measured), f"at most {form.format(target)}", measured <= target)


def chart(rates: Mapping[System, float], path: Path) -> None:
    from matplotlib.figure import Figure

    ranked = sorted(rates, key=rates.__getitem__)
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    colours = ["#1f6feb" if system in OURS else "#8c959f" for system in ranked]
    bars = axes.barh(list(map(str, ranked)), [rates[system] for system in ranked], color=colours)
    axes.bar_label(bars, fmt="{:,.0f}", padding=4)
    axes.set_title("Jobs drained a second", loc="left")
    axes.set(xticks=[], frame_on=False, xmargin=0.1)
    axes.tick_params(length=0)
    figure.savefig(path, dpi=120, metadata={"Software": None})


def _verdict(what: str, measured: str, target: str, is_met: bool) -> None:
    print(f"- {'met' if is_met else 'MISSED'}: {what} is {measured} ({target})", flush=True)
