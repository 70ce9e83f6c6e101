"""Calling a job's code to its end."""

from types import CoroutineType


def finish(returned: object) -> object:
    """See a coroutine through, which would otherwise count as done without having started."""
    if isinstance(returned, CoroutineType):
        import asyncio

        return asyncio.run(returned)
    return returned
