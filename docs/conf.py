"""Settings for Sphinx.

The source folder is the repository's root, so that the README, the changelog and the notes for
contributors are pages of the site, and their links are checked too.
"""

import builtins
import typing
from pathlib import Path

from sphinx import addnodes

import queuety

project = "Queuety"
extensions = ["myst_parser", "sphinx.ext.autodoc"]

root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "build"]

myst_heading_anchors = 4
default_role = "code"  # for the single backticks in docstrings

autodoc_mock_imports = ["sentry_sdk"]  # which the extra [docs] does not install
autodoc_member_order = "bysource"
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    # Members are inherited from every base class except these.
    "inherited-members": "object, BaseException, OSError, tuple, str, int, Enum",
}
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "Queuety"
html_show_copyright = False


def is_internal(target):
    module, _, name = target.rpartition(".")
    if name in queuety.__all__ or len(name) == 1:  # a single letter is a type variable
        return False
    if module:
        return module.startswith("queuety")
    return not hasattr(builtins, name) and not hasattr(typing, name)  # a hint in quotes


def names_an_internal_type(node):
    return any(is_internal(it["reftarget"]) for it in node.findall(addnodes.pending_xref))


def link_by_public_names(app, domain, kind, content):
    for reference in content.parent.findall(addnodes.pending_xref):
        module, _, name = reference["reftarget"].rpartition(".")
        if module.startswith("queuety") and name in queuety.__all__:
            reference["reftarget"] = f"queuety.{name}"


def hide_internal_types(app, domain, kind, content):
    """Leave out of an API entry's signatures whatever a user cannot import."""
    shown = set()
    for signature in [it for it in content.parent if isinstance(it, addnodes.desc_signature)]:
        for parameter in list(signature.findall(addnodes.desc_parameter)):
            text = parameter.astext()
            if text.endswith(": ~P"):  # the job's own arguments
                remove_type_hint(parameter)
            elif names_an_internal_type(parameter):
                if kind == "class" and not text.startswith("**"):
                    signature.remove(parameter.parent)  # only Queuety calls this constructor
                    break
                remove_type_hint(parameter)
        for returns in list(signature.findall(addnodes.desc_returns)):
            if names_an_internal_type(returns):
                signature.remove(returns)
        if signature.astext() in shown:  # overloads that differ only in the type of `self`
            signature.parent.remove(signature)
        shown.add(signature.astext())


def remove_type_hint(parameter):
    colon = [child.astext() for child in parameter].index(":")
    del parameter[colon : colon + 3]  # the colon, a space and the hint


def hide_factories(app, kind, name, target, options, signature, returns):
    """Sphinx cannot parse a signature with a dataclass's `<factory>`."""
    return signature and signature.replace("<factory>", "..."), returns


def add_front_page(app, error):
    if not error:
        redirect = f'<meta http-equiv="refresh" content="0; url={root_doc}.html">\n'
        Path(app.outdir, "index.html").write_text(redirect)


def setup(app):
    app.connect("autodoc-process-signature", hide_factories)
    app.connect("object-description-transform", hide_internal_types)
    app.connect("object-description-transform", link_by_public_names)
    app.connect("build-finished", add_front_page)
