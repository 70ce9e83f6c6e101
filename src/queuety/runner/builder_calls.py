"""Running a builder's step or a callback: its arguments, and what is kept of its result."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, get_origin

from msgspec import Raw, json

from queuety.builders.batches import Batch
from queuety.definitions.definition import Definition
from queuety.definitions.step_code import StepCode, code_of
from queuety.introspection import known_types
from queuety.introspection.type_hints import hint_of
from queuety.model.batches import BatchRecord
from queuety.model.control_flow import Goto
from queuety.model.errors import DefinitionError, PayloadError
from queuety.model.jobs.owners import CALLED_BY_OWNER, Owner
from queuety.model.stored_json import split_fields
from queuety.model.workflows.state_json import with_given
from queuety.payloads.arguments import PlainPayload, plain_value
from queuety.payloads.branch_state import BranchResult, noting_given, state_for_an_item
from queuety.payloads.decoding import Decode, decoder

_OFFERED = {Owner.ITEM: ("state", "item"), Owner.CALLBACK: ("batch",)}


def bind(
    definition: Definition, kind: Owner | None, payload: bytes, run_state: bytes | None
) -> tuple[Any, Callable[[Any], object]]:
    """The job's subject, and the function that runs it."""
    if kind not in CALLED_BY_OWNER:
        return definition.rebuild(payload), definition.run
    offered = _OFFERED.get(kind, ("state",))
    try:
        code, fields = code_of(definition), split_fields(payload)
        stored = {"state": run_state or b"{}", **fields}
        decoders = _decoders(code, offered)
        arguments = [decode(stored[name]) for name, decode in zip(offered, decoders, strict=False)]
    except DefinitionError as error:  # the code has changed since the run began
        raise PayloadError(str(error)) from None
    except (KeyError, *known_types.CODEC_ERRORS) as error:
        problem = f"the {' or '.join(offered)} does not fit its type hint: {error}"
        raise PayloadError(f"{definition.name}: {problem}") from None
    subject, run = code.bind(arguments)
    if "is_branch" in fields and arguments and type(arguments[0]) is not dict:
        return subject, noting_given(run, arguments[0], fields["state"])
    return subject, run


def result_of(handler: str, kind: Owner | None, value: object, limit: int) -> bytes | None:
    """Unlike a job's result, this is never dropped or changed: later steps depend on it."""
    if kind is Owner.CONDITION:
        return json.encode(bool(value))
    if value is None or kind not in (Owner.STEP, Owner.ITEM):
        return None
    if kind is Owner.ITEM:
        return plain_value(handler, "result", value, limit)
    if isinstance(value, Goto):
        updates = PlainPayload(handler, "Goto's updates").encode(value.updates, limit)
        return json.encode([value.name, Raw(updates)])
    encode = PlainPayload(handler, "result of a step").encode
    if isinstance(value, BranchResult):
        return with_given(encode(dict(value), limit), value.given)
    return encode(value, limit)


@lru_cache(maxsize=1024)
def _decoders(code: StepCode, offered: tuple[str, ...]) -> list[Decode]:
    def decoder_at(position: int) -> Decode:
        if offered[position] == "batch":
            return lambda stored: Batch(json.decode(stored, type=BatchRecord))
        hint = _hint(code, position)
        if offered[position] == "item" or _is_a_model(hint):
            return decoder(hint)
        return _for_an_item if "item" in offered else json.decode

    return [decoder_at(position) for position in range(code.takes(offered))]


def _hint(code: StepCode, position: int) -> Any:
    parameter = code.parameters[min(position, len(code.parameters) - 1)]
    return Any if parameter.kind is parameter.VAR_POSITIONAL else hint_of(code.function, parameter)


def _is_a_model(hint: Any) -> bool:
    """Rather than some kind of dict, for which the state needs no rebuilding."""
    is_class = isinstance(hint, type) and hint not in (Any, object) and not get_origin(hint)
    return is_class and not hasattr(hint, "keys")


def _for_an_item(stored: bytes | Raw) -> object:
    return state_for_an_item(bytes(stored))
