"""What a web framework does for Queuety, once its integration is installed."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor


T = TypeVar("T")


class Block(Protocol):
    """The part of a transaction in which a job was dispatched, or else the lack of one."""

    @property
    def is_open(self) -> bool:
        """Whether it has yet to commit or roll back."""

    @property
    def is_current(self) -> bool:
        """Whether a job sent here and now would share its fate, and no narrower block's."""

    def release(self) -> None:
        """The job has gone, or never will."""


class TransactionEnd(Enum):
    COMMITTED = auto()
    ROLLED_BACK = auto()
    IN_DOUBT = auto()  # the connection broke during the commit
    TEST_ENDED = auto()  # after COMMITTED, when the test's own transaction rolls back


# Takes a callback, which is told how the transaction ended.
FollowTransaction = Callable[[Callable[[TransactionEnd], object]], None]


class FormerDatabase(NamedTuple):
    url: str
    cause: str  # of its no longer being used
    remedy: str
    is_a_guess: bool = False


class Framework(Protocol):
    name: str  # for its settings, in messages

    def settings(self) -> Mapping[str, object]:
        """The same object for as long as they stay the same."""

    def former_database(self) -> FormerDatabase | None:
        """Where else it may have left a queue."""

    def is_testing(self) -> bool: ...

    def test_database(self, database_url: str) -> str | None:
        """What to use in place of that one, if tests are running and it is the real queue."""

    def note_configured(self, database_url: str, is_at_import: bool) -> None:
        """`configure()` has been given it."""

    def connection(self, database_url: str) -> object:
        """This thread's connection to that database, if all work must be done on it."""

    def block(
        self,
        database_url: str,
        before_commit: Callable[[], object],
        rolled_back: Callable[[], object],
    ) -> Block:
        """Where this thread is now."""

    def transaction_elsewhere(self, database_url: str) -> FollowTransaction | None:
        """If this thread has a transaction open in another database than that one."""

    def is_in_a_jobs_block(self) -> bool:
        """Whether the running job has opened a transaction on this thread."""

    def transaction_on(self, database_url: str) -> AbstractContextManager[object] | None:
        """A new block that gives the driver's connection, if the app uses that database."""

    def after_commit(self, call: Callable[[], object]) -> bool:
        """Call it when the app's open transaction has committed. False if there is none."""

    def connection_to_compare(self, database_url: str) -> AbstractContextManager[object]:
        """A new connection made by the framework, if that may lead elsewhere than the URL."""

    def note_same_database(self, database_url: str, other_url: str) -> None:
        """These have been found to lead to the same tables."""

    def offload(self, call: Callable[[], T]) -> Awaitable[T]:
        """Run blocking code for a coroutine, on the thread that has its connections."""

    def offload_to(self, thread: "Executor") -> None:
        """From now on, the current task and those that it starts use that thread's connections."""

    def around_drained_job(self) -> AbstractContextManager[object]:
        """Keep this thread's open transactions usable, whatever the job does in them."""

    def open_for_one_job_at_a_time(self) -> None:
        """Make, in this context, the clients that jobs may share if they never run at once."""

    def between_jobs(self) -> None:
        """Called on a runner's thread before and after each job that it runs."""

    def around_coroutine(self) -> AbstractAsyncContextManager[object]:
        """Entered on a runner's event loop for each job that goes there."""


installed: list[Framework] = []  # at most one
test_sessions: list[object] = []  # pytest's, which begin before a framework's own


# In a runner, the installed framework. A test or a script that runs jobs keeps its connections.
framework_hooks: list[Framework] = []


def with_framework_hooks(call: Callable[[], T]) -> T:
    for each in framework_hooks:
        each.between_jobs()
    try:
        return call()
    finally:
        for each in framework_hooks:
            each.between_jobs()
