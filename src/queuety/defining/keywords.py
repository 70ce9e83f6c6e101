"""The keywords of `task`, `handler` and `register`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Signature
from typing import Any

from msgspec.structs import replace

from queuety.defining.definition import bind_hook, declared_options
from queuety.defining.pipeline import Middleware, checked_middleware, with_declarations
from queuety.defining.signatures import Binding, signature_of
from queuety.model.options import OPTION_CHECKS, Checks, Options

# Matches an option's function to the values of a job. It is given the option's name, for errors.
Bind = Callable[[str, Signature], Binding]

_CHECKS: Checks = {**OPTION_CHECKS, "middleware": lambda it: it, "failed": lambda it: it}


class Keywords:
    def __init__(self, owner: str, given: Mapping[str, Any], bind: Bind) -> None:
        self._owner = owner
        fixed = dict(given)
        self._functions: dict[str, Callable[[Mapping[str, Any]], Any]] = {}
        for name in ("concurrency_group", "middleware"):
            if callable(function := fixed.get(name)):
                binding = bind(f"{owner}: {name}", signature_of(function))
                self._functions[name] = partial(binding.call, fixed.pop(name))
        self._options = declared_options(owner, fixed, _CHECKS)
        self._middleware = checked_middleware(owner, self._options.pop("middleware", ()))
        self.hook = self._options.pop("failed", None)
        self.has_middleware = bool(self._middleware) or "middleware" in self._functions
        self.vary = bool(self._functions)
        if self.hook is not None:
            bind_hook(owner, self.hook)

    def over(self, weaker: Mapping[str, Any]) -> Options:
        return with_declarations(Options(**{**weaker, **self._options}), self._middleware)

    def for_job(self, options: Options, values: Mapping[str, Any]) -> Options:
        if "concurrency_group" not in self._functions:
            return options
        group = {"concurrency_group": self._functions["concurrency_group"](values)}
        return replace(options, **declared_options(self._owner, group, OPTION_CHECKS))

    def middleware(self, values: Mapping[str, Any]) -> Sequence[Middleware]:
        if "middleware" not in self._functions:
            return self._middleware
        return checked_middleware(self._owner, self._functions["middleware"](values))
