"""A stand-in for a language model. It follows a script, so the example needs no API key."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass


@dataclass
class Reply:
    text: str
    tool: str | None = None  # that it wants to call next
    argument: str = ""


SCRIPT = [
    Reply("I will start with the prices of the last year.", "search", "prices"),
    Reply("Prices rose in the spring, so I will check the harvest.", "search", "harvest"),
    Reply("A poor harvest explains it. The buyers should know.", "send_mail", "Order early"),
    Reply("In short: a poor harvest raised prices, so order early this year."),
]


def reply_to(history: list[str]) -> Reply:
    return SCRIPT[len(history) // 2]  # each turn adds a reply and a tool's result


async def tokens_of(reply: Reply) -> AsyncIterator[str]:
    for word in reply.text.split():
        await asyncio.sleep(0.1)
        yield f"{word} "
