"""`manage.py queuety ...`: the `queuety` command, with the project's settings."""

import argparse
import os
import sys
from contextlib import redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from queuety.cli import main


class Command(BaseCommand):
    help = "Run a command of Queuety's, such as `work` or `status`. Give none to list them."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("arguments", nargs=argparse.REMAINDER)

    def handle(self, *args: object, **options: Any) -> None:
        # Runners are new interpreters, which have not been through manage.py.
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        with redirect_stdout(options.get("stdout") or sys.stdout):
            try:
                main(_without_djangos_flags(options["arguments"]), "manage.py queuety")
            except SystemExit as exit:
                if exit.code:
                    raise


def _without_djangos_flags(arguments: list[str]) -> list[str]:
    """It has acted on these two, wherever they stood."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--settings")
    parser.add_argument("--pythonpath")
    return parser.parse_known_args(arguments)[1]
