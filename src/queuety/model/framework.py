"""What a web framework does for Queuety, once its integration is installed."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeVar

T = TypeVar("T")


class Block(Protocol):
    """The part of a transaction in which a job was dispatched, or else the lack of one."""

    @property
    def is_open(self) -> bool:
        """Whether it has yet to commit or roll back."""

    @property
    def is_current(self) -> bool:
        """Whether a job sent here and now would share its fate, and no narrower block's."""

    def release(self) -> bool:
        """The job is going, or never will. Return False if the block has rolled back."""


class Framework(Protocol):
    name: str  # for its settings, in messages

    def settings(self) -> Mapping[str, object]:
        """The same object for as long as they stay the same."""

    def connection(self, database_url: str) -> object:
        """This thread's connection to that database, if all work must be done on it."""

    def block(self, database_url: str, before_commit: Callable[[], object]) -> Block | None:
        """Where this thread is now. None if the framework has no say in that database."""

    def offload(self, call: Callable[[], T]) -> Awaitable[T]:
        """Run blocking code for a coroutine, on the thread that has its connections."""

    def between_jobs(self) -> None:
        """Called on a runner's thread before and after each job that it runs."""

    def around_coroutine(self) -> AbstractAsyncContextManager[object]:
        """Entered on a runner's event loop for each job that goes there."""


installed: list[Framework] = []  # at most one
