import pytest
import step_jobs

from queuety.durable.step_definition import defined_functions, defined_names


@pytest.fixture
def job(monkeypatch):
    """Enqueue a job whose code is this function. `job.deploy` gives it other code."""

    def deploy(code):
        monkeypatch.setattr(step_jobs, "code", code)

    def enqueue(code, **options):
        deploy(code)
        return step_jobs.run_code.with_options(**({"backoff": 0} | options)).enqueue()

    enqueue.deploy = deploy
    before, functions = set(defined_names), set(defined_functions)
    yield enqueue
    defined_names.intersection_update(before)
    defined_functions.intersection_update(functions)
