"""The keywords of `task`, `handler` and `register`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from queuety.defining.definition import check_hook, declared_options
from queuety.defining.pipeline import Middleware, checked_middleware, with_declarations
from queuety.model.options import OPTION_CHECKS, Checks, Options

# Calls a function with the arguments that one job's own code gets.
Call = Callable[[Callable[..., Any]], Any]

_CHECKS: Checks = {**OPTION_CHECKS, "middleware": lambda it: it, "failed": lambda it: it}


class Keywords:
    def __init__(self, owner: str, given: Mapping[str, Any]) -> None:
        self._owner = owner
        fixed = dict(given)
        self._functions = {
            name: fixed.pop(name)
            for name in ("concurrency_group", "middleware")
            if callable(fixed.get(name))
        }
        self._options = declared_options(owner, fixed, _CHECKS)
        self._middleware = checked_middleware(owner, self._options.pop("middleware", ()))
        self.hook = self._options.pop("failed", None)
        self.vary = bool(self._functions)
        check_hook(owner, self.hook)

    def over(self, weaker: Mapping[str, Any]) -> Options:
        return with_declarations(Options(**{**weaker, **self._options}), self._middleware)

    def for_job(self, options: Options, call: Call) -> Options:
        if "concurrency_group" not in self._functions:
            return options
        group = {"concurrency_group": call(self._functions["concurrency_group"])}
        return replace(options, **declared_options(self._owner, group, OPTION_CHECKS))

    def middleware(self, call: Call) -> Sequence[Middleware]:
        if "middleware" not in self._functions:
            return self._middleware
        return checked_middleware(self._owner, call(self._functions["middleware"]))
