"""DBOS, which runs a workflow in the process that starts it, with no queue in between."""

import os

from dbos import DBOS

DBOS(config={"name": "bench", "system_database_url": os.environ["BENCH_URL"], "log_level": "ERROR"})


@DBOS.step()
def step(state: dict[str, int]) -> dict[str, int]:
    return {"steps": state["steps"] + 1}


@DBOS.workflow()
def flow(steps: int) -> int:
    state = {"steps": 0}
    for _ in range(steps):
        state = step(state)
    return state["steps"]


def install() -> None:
    DBOS.launch()


def run_workflows(count: int, steps: int) -> list[int]:
    if count == 1:
        return [flow(steps)]
    return [
        handle.get_result() for handle in [DBOS.start_workflow(flow, steps) for _ in range(count)]
    ]


def workers(processes: int) -> list[list[str]]:
    return []
