"""An agent's loop, as one job. It survives a crash, waits for a person and keeps to a budget."""

from collections.abc import Callable

import model

import queuety
from queuety import aio, current_job

TOOLS: dict[str, Callable[[str], str]] = {
    "search": lambda query: f"3 articles about {query}",
    "send_mail": lambda subject: f"sent '{subject}' to the buyers",
}
NEED_APPROVAL = {"send_mail"}


@queuety.step
async def think(history: list[str]) -> model.Reply:
    """If this is cut short it runs again, and readers are told to discard what it had emitted."""
    reply = model.reply_to(history)
    async for token in model.tokens_of(reply):
        current_job().emit({"text": token})
        current_job().spend(1)
    return reply


@queuety.step
async def call_tool(name: str, argument: str) -> str:
    return TOOLS[name](argument)


async def is_approved(tool: str, turn: int) -> bool:
    current_job().emit({"text": f"\nMay I use {tool}? ", "asks": turn})
    # With `match`, a second click on one question cannot answer the next.
    answer = await aio.wait_for_signal("answer", match={"turn": turn})
    return bool(answer.data["approved"])


@queuety.task(max_spend=20)  # too few tokens for the script, so that you see it stop
async def research(topic: str) -> None:
    history = [f"# {topic}"]
    while (reply := await think(history)).tool:
        if reply.tool in NEED_APPROVAL and not await is_approved(reply.tool, len(history) // 2):
            result = "the user said no"
        else:
            result = await call_tool(reply.tool, reply.argument)
        current_job().emit({"text": f"\n[{reply.tool}: {result}]\n"})  # no replay doubles this
        history += [reply.text, result]
    report = "\n\n".join([*history, reply.text])
    await current_job().asave_artifact("report.md", report.encode(), "text/markdown")
