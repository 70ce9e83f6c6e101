"""The definition of a job class."""

import inspect
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from queuety.defining.codec import is_pydantic
from queuety.defining.definition import (
    CLASS_CHECKS,
    Definition,
    call_hook,
    configuration,
    declared_options,
    ignored_fields,
    option_attributes,
)
from queuety.defining.field_use import may_read
from queuety.defining.fields import class_fields, is_default
from queuety.defining.names import dotted_name
from queuety.defining.parameters import attribute_of
from queuety.defining.payloads import Arguments, TypedPayload
from queuety.defining.pipeline import Middleware, checked_middleware
from queuety.defining.signatures import signature_of
from queuety.model.errors import DefinitionError, OptionError, PayloadError
from queuety.model.faults import Fault
from queuety.model.options import Options, check_options
from queuety.model.warning import warn

# Common names for business data, which a middleware or a reader of the job's record may use.
_NEVER_REFUSED = ("priority", "queue")


class ClassDefinition(Definition):
    """Everything is worked out on first use, by when the class's decorators have run."""

    kind = "class"

    @cached_property
    def name(self) -> str:
        return self.pinned_name or dotted_name(self.target)

    @cached_property
    def payload(self) -> TypedPayload:
        is_option = "ignore_fields" not in self._parameters
        given = getattr(self.target, "ignore_fields", None) if is_option else None
        return TypedPayload(self.name, self.target, ignored_fields(self.name, given))

    @cached_property
    def options(self) -> Options:
        for name in self._fields_like_options:
            warn(self._field_message(name))
        attributes = self._option_attributes
        fixed = {name: attributes[name] for name in attributes if name not in self._properties}
        return Options(**declared_options(self.name, fixed, CLASS_CHECKS))

    @cached_property
    def has_hook(self) -> bool:
        return "failed" not in self._parameters and callable(getattr(self.target, "failed", None))

    @cached_property
    def varies(self) -> bool:
        return bool(self._properties) or self.has_middleware or self._has_config

    def middleware_of(self, subject: Any) -> Sequence[Middleware]:
        if not self.has_middleware:
            return ()
        own = subject.middleware
        return checked_middleware(self.name, own() if callable(own) else own)

    def options_of(self, subject: Any) -> Options:
        if not (self._properties or self._has_config):
            return self.options
        computed = {name: getattr(subject, name) for name in self._properties}
        computed |= configuration(self.name, subject.config()) if self._has_config else {}
        return replace(self.options, **declared_options(self.name, computed, CLASS_CHECKS))

    def arguments_of(self, subject: Any) -> Arguments:
        arguments = {}
        for name, attribute in self._attributes.items():
            try:
                arguments[name] = getattr(subject, attribute)
            except AttributeError:
                raise PayloadError(
                    f"{self.name}: field {name} is a parameter of the constructor, "
                    f"so it must be kept as self.{attribute}"
                ) from None
        return arguments

    def encode(self, subject: Any, limit: int) -> bytes:
        payload, arguments = self._payload_to_dispatch, self.arguments_of(subject)
        if self._is_model:
            return payload.encode_each(arguments, limit, subject.model_fields_set)
        return payload.encode(arguments, limit)

    def rebuild(self, stored: bytes) -> Any:
        arguments = self.payload.decode(stored)
        unset = self.payload.unset_in(stored) if self._is_model else ()
        for name in unset:  # a model does not validate its defaults, and might refuse them
            if name in arguments and is_default(arguments[name], self._parameters[name].default):
                del arguments[name]
        try:
            subject = self.payload.call(self.target, arguments)
        except (TypeError, ValueError) as error:
            problem = f"its constructor refused the payload: {Fault.of(error)}"
            raise PayloadError(f"{self.name}: {problem}") from error
        if unset:
            subject.model_fields_set.difference_update(unset)
        return subject

    def run(self, subject: Any) -> object:
        return subject.handle()

    def run_hook(self, subject: Any, exception: BaseException) -> object:
        return call_hook(self.name, subject.failed, subject, exception)

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        return dict(signature_of(self.target).parameters)

    @cached_property
    def _is_model(self) -> bool:
        return is_pydantic(self.target)

    @cached_property
    def has_middleware(self) -> bool:
        return "middleware" not in self._parameters and hasattr(self.target, "middleware")

    @cached_property
    def _has_config(self) -> bool:
        return "config" not in self._parameters and callable(getattr(self.target, "config", None))

    @cached_property
    def _attributes(self) -> dict[str, str]:
        return {name: attribute_of(self.target, name) for name in self._parameters}

    @cached_property
    def _option_attributes(self) -> dict[str, Any]:
        return option_attributes(self.target, fields=self._parameters)

    @cached_property
    def _properties(self) -> list[str]:
        return [name for name, it in self._option_attributes.items() if hasattr(it, "__get__")]

    @cached_property
    def _payload_to_dispatch(self) -> TypedPayload:
        """Jobs that are stored already still run, so only a dispatch is refused."""
        own = [it for it in self.target.__mro__ if not it.__module__.startswith("queuety.")]
        declared = {field.attribute for field in class_fields(self.target) or ()}
        for name in self._fields_like_options:
            if name in _NEVER_REFUSED or name not in declared:
                continue
            if _is_option(name, self._parameters[name].default) and not may_read(own, name):
                raise DefinitionError(f"{self._field_message(name)}; as a field, nothing uses it")
        return self.payload

    @cached_property
    def _fields_like_options(self) -> list[str]:
        named = [it for name, it in self._parameters.items() if name in CLASS_CHECKS]
        return [it.name for it in named if it.default is not it.empty]

    def _field_message(self, name: str) -> str:
        return (
            f"{self.name}.{name} is a constructor parameter, so it is payload and not an "
            f"option; for the option, write `{name} = ...` with no annotation, or "
            "annotate it as ClassVar"
        )


def _is_option(name: str, value: object) -> bool:
    try:
        return bool(check_options({name: value}, CLASS_CHECKS))
    except OptionError:
        return False
