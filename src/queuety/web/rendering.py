"""Turning facts into a page. Whatever a template prints is escaped."""

import re
import shlex
from datetime import datetime
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape
from msgspec import json

from queuety.model.jobs.state_machine import explains_cancellation
from queuety.model.text import plural, printable, shortened, span
from queuety.model.times import from_stored
from queuety.web import stale_forms
from queuety.web.request_params import Facts

_LONGEST_JSON = 100_000
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))
_SECTIONS = {"job": "jobs", "run": "workflows", "batch": "batches"}
# An id that is followed by dots may have been cut short.
_MENTION = re.compile(r"\b([Jj]ob|[Rr]un|[Bb]atch) ([0-9]{1,18})\b(?!\.\.\.)")


def render(mounted_at: str, template: str, facts: Facts) -> str:
    root = quote(mounted_at.rstrip("/"))

    def url(*parts: object, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{root}/{'/'.join(map(str, parts))}" + (f"?{given}" if given else "")

    return _templates.get_template(f"{template}.html").render(facts, url=url)


def _as_text(value: object) -> object:
    """Even escaped, a control character could reorder the words around it."""
    if value is None:
        return ""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@pass_context
def _linked(context: Context, message: str | None) -> Markup:
    """With a link for each "job 12", "run 3" and "batch 4"."""

    def link(found: re.Match[str]) -> str:
        address = context["url"](_SECTIONS[found[1].lower()], found[2])
        return f'<a href="{escape(address)}">{found[0]}</a>'

    return Markup(_MENTION.sub(link, str(escape(printable(message or "")))))


def _pretty(value: object) -> str:
    """Here rather than in the browser, which would round a large integer."""
    text = json.format(json.encode(value), indent=2).decode()
    left_out = len(text) - _LONGEST_JSON
    return text if left_out <= 0 else f"{text[:_LONGEST_JSON]}\n… and {left_out:,} more characters"


def _from(when: datetime, now: datetime) -> str:
    seconds = round((when - now).total_seconds())
    size, unit = next((it for it in _UNITS if abs(seconds) >= it[0]), _UNITS[-1])
    length = f"{abs(seconds) // size:,} {unit}"
    return "now" if not seconds else f"in {length}" if seconds > 0 else f"{length} ago"


_templates = Environment(
    loader=PackageLoader("queuety.web"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.tests["cancellation_reason"] = explains_cancellation
_templates.filters |= {
    "linked": _linked,
    "number": "{:,}".format,
    "percent": "{:.1%}".format,
    "plural": plural,
    "pretty": _pretty,
    "relative": _from,
    "seen_job": stale_forms.of_job,
    "seen_schedule": stale_forms.of_schedule,
    "shell": shlex.quote,
    "short": shortened,
    "span": span,
    "time": from_stored,
}
