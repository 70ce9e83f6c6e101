"""Watch an agent work, in a browser. From this folder:

    pip install fastapi uvicorn
    queuety work --app agent --concurrency 10 &
    uvicorn web:app                               # then open http://localhost:8000

Kill the worker or the server whenever you like, and start it again. The job of a killed worker goes
on after a minute, or sooner if you start the workers with QUEUETY_STALE_TIMEOUT=2.

There is no login here. A real app must check that a job belongs to the user who asks for it.
"""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from agent import research
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

import queuety
from queuety import aio

app = FastAPI()


def find_job(job_id: int) -> queuety.JobHandle[None]:
    return queuety.find_job(job_id)


Job = Annotated[queuety.JobHandle[None], Depends(find_job)]


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.post("/jobs")
async def start(topic: Annotated[str, Body(embed=True)]) -> int:
    return (await research.aenqueue(topic)).id


@app.get("/jobs/{job_id}/events", response_class=EventSourceResponse)
async def events(
    job: Job, last_event_id: Annotated[int, Header(ge=0, lt=2**63)] = 0
) -> AsyncIterator[ServerSentEvent]:
    """A browser that reconnects sends the last `id` that it got, as Last-Event-ID."""
    async for chunk in aio.stream(job, after=last_event_id):
        if chunk.discard_after is None:
            yield ServerSentEvent(id=str(chunk.number), data=chunk.value)
        else:
            yield ServerSentEvent(id=str(chunk.number), event="discard", data=chunk.discard_after)
    record = await aio.get_job(job)
    ending = {"status": record.status, "error": record.error, "spent": record.spent}
    yield ServerSentEvent(event="end", data=ending)


@app.post("/jobs/{job_id}/answer")
async def answer(job: Job, turn: Annotated[int, Body()], approved: Annotated[bool, Body()]) -> None:
    await aio.signal(job, "answer", {"turn": turn, "approved": approved})


@app.post("/jobs/{job_id}/budget")
async def raise_budget(job: Job, tokens: Annotated[int, Body(embed=True, ge=0, le=10_000)]) -> None:
    await aio.retry(job, max_spend=tokens)


@app.get("/jobs/{job_id}/report")
async def report(job: Job) -> StreamingResponse:
    if not await aio.artifacts(job):
        raise HTTPException(404, "the report is not ready")
    download = {"Content-Disposition": 'attachment; filename="report.md"'}
    parts = aio.read_artifact(job, "report.md")
    return StreamingResponse(parts, media_type="text/markdown", headers=download)


@app.exception_handler(queuety.NotFound)
@app.exception_handler(queuety.JobStateError)
async def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, queuety.NotFound) else 409)
