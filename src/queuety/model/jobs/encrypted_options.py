"""Users' data inside stored options: metadata, a carried context and a webhook's secret."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from msgspec import Struct, json
from msgspec.structs import asdict, replace

from queuety.model.encryption import Keyring
from queuety.model.options import JobTemplate, dispatched_options
from queuety.model.stored_json import raw_fields

T = TypeVar("T")
Recode = Callable[[bytes], bytes]  # encrypts one value, decrypts it, or only looks at it


def recode_options(stored: bytes | None, recode: Recode) -> bytes | None:
    options = dispatched_options(stored)
    texts = {"metadata": options.metadata, "context": options.context}
    recoded: dict[str, object] = {name: recode_text(it, recode) for name, it in texts.items() if it}
    if options.receiver:
        recoded["receiver"] = options.receiver[0], recode_text(options.receiver[1], recode)
    return json.encode({**raw_fields(stored), **recoded}) if recoded else stored


def recode_text(text: str, recode: Recode) -> str:
    return recode(text.encode()).decode()


def recode_templates(value: T, recode: Recode) -> T:
    """In a plan, or in any other struct, at any depth."""

    def recoded(part: Any) -> Any:
        if isinstance(part, JobTemplate):
            return replace(part, options=recode_options(part.options, recode))
        if isinstance(part, Struct):
            return replace(part, **{name: recoded(it) for name, it in asdict(part).items()})
        return tuple(map(recoded, part)) if isinstance(part, tuple) else part

    result: T = recoded(value)
    return result


@lru_cache(maxsize=4096)  # so that the jobs of one tenant still share their options
def encrypted_template(template: JobTemplate, keyring: Keyring) -> JobTemplate:
    return recode_templates(template, keyring.encrypt)
