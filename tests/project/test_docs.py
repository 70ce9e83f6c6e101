"""Run the examples in the README and the docs.

A Python block that starts with `# name.py` is saved as that file. A page's other Python blocks run
as one script. In a console block, each `$` line runs, and must print the lines shown below it.
"""

import dataclasses
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import queuety
from queuety.cli import commands
from queuety.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [page for page in PAGES if re.search("```(python|console)", page.read_text())]


def shell(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PYTHONWARNINGS": "error::UserWarning"}
    ran = subprocess.run(command, shell=True, env=env, capture_output=True, text=True, timeout=60)
    assert ran.returncode == 0, ran.stderr
    assert "be stored" not in ran.stderr
    return ran.stdout + ran.stderr


def replay(session):
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
        printed = shell(command)
        for line in shown.splitlines():
            assert line.strip(". ") in printed


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page):
    script = ""
    for kind, block in re.findall(
        r"^```(python|console)\n(.*?)^```", page.read_text(), re.M | re.S
    ):
        if kind == "console":
            replay(block)
        elif named := re.match(r"# (\w+\.py)\n", block):
            Path(named[1]).write_text(block)
            shell(f"python -c 'import {Path(named[1]).stem}'")
        else:
            script += block
    Path("page.py").write_text(script)
    shell("python page.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


def test_every_public_name_setting_and_command_is_in_the_docs():
    words = set(re.findall(r"[\w-]+", "".join(page.read_text() for page in PAGES)))
    every = [
        it
        for top in commands.commands.values()
        for it in (top, *getattr(top, "commands", {}).values())
    ]
    flags = [flag for each in every for it in each.params for flag in it.opts if flag[0] == "-"]
    settings = [field.name for field in dataclasses.fields(Settings)]
    assert {*queuety.__all__, *(it.name for it in every), *flags, *settings} - words == set()
