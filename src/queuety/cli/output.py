"""Printing data as a table, JSON or CSV. Users' text is only ever text in any of them."""

import csv
import dataclasses
import json
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import Enum
from typing import Any

import click
import msgspec

from queuety.model.text import one_line, printable, printable_json

Row = Mapping[str, object]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")

format_option = click.option(
    "--format", "style", type=click.Choice(["table", "json", "csv"]), default="table"
)


class AtLeast(int):
    """A count that was not taken to its end."""

    def __str__(self) -> str:
        return f"{self:d}+"


def print_rows(rows: Sequence[Row], columns: Sequence[str], style: str, empty: str) -> None:
    if style == "json":
        print_json(rows)
    elif style == "csv":
        print_csv(rows, columns)
    elif rows:
        print_table(rows, columns)
    else:
        click.echo(empty)


def print_one(row: Row, style: str) -> None:
    """As a table, a line for each field that has a value."""
    if style == "json":
        print_json(row)
    elif style == "csv":
        print_csv([row], list(row))
    else:
        width = max(map(len, row))
        for name, value in row.items():
            if value is not None and value != []:
                say(f"{name:<{width}}  {as_text(value)}")


def say(text: str) -> None:
    click.echo(one_line(text))


def say_aside(text: str) -> None:
    """On standard error, so that it spoils no JSON or CSV."""
    click.echo(one_line(text), err=True)


def fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def print_json(data: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(data), indent=2))


def print_csv(rows: Sequence[Row], columns: Sequence[str], *, header: bool = True) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if header:
        writer.writerow(columns)
    writer.writerows([_csv_cell(row[column]) for column in columns] for row in rows)


def print_table(rows: Sequence[Row], columns: Sequence[str]) -> None:
    from rich.console import Console  # only here: it is slow to import
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column in columns:
        is_number = all(type(row[column]) in (int, AtLeast) for row in rows)
        table.add_column(column, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(as_text(row[column]))) for column in columns))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def as_text(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case Enum():
            return value.name.lower()
        case datetime():
            return value.isoformat(sep=" ", timespec="seconds")
        case str() | int() | float():
            return str(value)
    return as_json(value)


def as_json(value: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return printable_json(text)


def _csv_cell(value: object) -> str:
    text = printable(as_text(value))
    is_formula = isinstance(value, str) and text.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{text}" if is_formula else text
