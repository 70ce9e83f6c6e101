"""One name belongs to one job."""

import importlib
import sys
import textwrap
from pathlib import Path

import pytest
from support.processes import write

import queuety
from queuety import DefinitionError
from queuety.definitions import registry

TASK = "@queuety.task(name='send')\ndef {name}(): return {value!r}"
CLASS = """
@dataclass(slots=True)
class {name}(queuety.Job):
    job_name = 'send'
    def handle(self): return {value!r}
"""
HANDLER = "@queuety.handler('send')\ndef {name}(payload): return {value!r}"
INSTANCE = "import makers\nqueuety.register('send', makers.Sender({value!r}))"
CLOSURE = "import makers\nqueuety.register('send', makers.sender({value!r}))"
DECORATED = "import makers\n@makers.job\ndef {name}(): return {value!r}"
MADE_CLASS = "import makers\nmakers.make_class({value!r})"
KINDS = [TASK, CLASS, HANDLER, INSTANCE, CLOSURE, DECORATED, MADE_CLASS]
HEADER = "import queuety\nfrom dataclasses import dataclass\n"


@pytest.fixture(autouse=True)
def project(sqlite, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    registry.by_alias()
    monkeypatch.setattr(registry, "_with_unread_aliases", [])
    monkeypatch.setattr(registry, "_named", {})
    write(
        "makers.py",
        """
        import queuety

        class Sender:
            def __init__(self, value): self.value = value
            def handle(self, payload): return self.value

        def sender(value):
            return lambda payload: value

        def job(function):
            queuety.register("send", lambda payload: function())

        def make_class(value):
            class Made(queuety.Job):
                job_name = "send"
                def handle(self): return value

        def create_app():
            app = object()
            queuety.register("send", lambda payload: app and "sent")
        """,
    )
    yield
    for name in ("makers", "mail", "texts", "shop", "shop.mail"):
        sys.modules.pop(name, None)


def define(module, *codes):
    write(f"{module.replace('.', '/')}.py", HEADER + "\n".join(codes))
    importlib.invalidate_caches()
    if module in sys.modules:
        importlib.reload(sys.modules[module])
    else:
        importlib.import_module(module)


def result_of(name):
    job_id = queuety.enqueue(name)
    queuety.drain()
    return queuety.get_job(job_id).result


@pytest.mark.parametrize("kind", KINDS)
def test_a_second_module_cannot_take_a_name(kind):
    define("mail", kind.format(name="send", value="mail"))
    with pytest.raises(DefinitionError, match=r"the name 'send': .* mail and .* texts"):
        define("texts", kind.format(name="send", value="text"))
    assert result_of("send") == "mail"


@pytest.mark.parametrize(
    "kind",
    [
        TASK,
        DECORATED,
        "queuety.register('send', lambda payload: {value})",
        "class {name}:" + textwrap.indent(CLASS.replace("{name}", "Sync"), "    "),
    ],
)
def test_nor_can_another_job_in_the_same_module(kind):
    with pytest.raises(DefinitionError, match=r"two jobs have the name 'send': .* in mail and"):
        define("mail", kind.format(name="first", value=1), kind.format(name="second", value=2))


@pytest.mark.parametrize("order", [("mail", "texts"), ("texts", "mail")])
def test_a_chosen_name_cannot_be_another_jobs_dotted_name(order):
    codes = {
        "mail": "@queuety.task\ndef send(): ...",
        "texts": "@queuety.task(name='mail.send')\ndef send(): ...",
    }
    define(order[0], codes[order[0]])
    with pytest.raises(DefinitionError, match=r"two jobs have the name 'mail\.send'"):
        define(order[1], codes[order[1]])


@pytest.mark.parametrize("kind", KINDS)
def test_a_reload_redefines_a_job_even_if_its_code_was_renamed(kind):
    define("mail", kind.format(name="send", value="old"))
    define("mail", kind.format(name="renamed", value="new"))
    assert result_of("send") == "new"


@pytest.mark.parametrize("kind", KINDS)
def test_a_notebooks_later_cell_redefines_a_job(kind, monkeypatch):
    monkeypatch.setitem(sys.modules, "notebook", notebook := type(sys)("notebook"))
    for name, value in [("send", "first"), ("send", "second"), ("renamed", "third")]:
        exec(textwrap.dedent(HEADER + kind.format(name=name, value=value)), vars(notebook))
        assert result_of("send") == value


def test_two_modules_may_each_call_the_apps_factory():
    for module in ("mail", "texts"):
        define(module, "import makers\nmakers.create_app()")
    assert result_of("send") == "sent"


def test_one_file_may_be_imported_under_two_names(monkeypatch):
    define("shop.mail", TASK.format(name="send", value="mail"))
    monkeypatch.syspath_prepend("shop")
    importlib.import_module("mail")
    assert result_of("send") == "mail"
