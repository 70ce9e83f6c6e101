"""How a worker gets from a stored name to code, and what it will not run."""

import sys
from pathlib import Path

import pytest
from support.processes import write

import queuety

JOBS = """
    from pathlib import Path
    import queuety

    @queuety.task
    def touch(name):
        Path(name).touch()
"""

pytestmark = pytest.mark.usefixtures("sqlite")


def test_a_script_gets_its_importable_name(processes):
    write("script.py", JOBS + '\n    if __name__ == "__main__": touch.dispatch("done")')
    processes.start(sys.executable, "script.py").succeed()
    assert queuety.list_jobs()[0].handler == "script.touch"
    processes.drain(app="script.py")
    assert Path("done").exists()


def test_with_no_app_the_projects_own_modules_are_found(processes):
    write("shop/__init__.py", "")
    write("shop/jobs.py", JOBS)
    write("queue.py", "raise SystemExit('the standard queue was shadowed')")
    queuety.enqueue("shop.jobs.touch", {"name": "done"})
    processes.start(Path(sys.executable).with_name("queuety"), "drain").succeed()
    assert Path("done").exists()


def test_discover_lists_a_package_with_its_submodules(processes):
    write("shop/__init__.py", "")
    write("shop/__main__.py", "raise SystemExit('the program was run')")
    write("shop/deep/__init__.py", "")
    write("shop/deep/jobs.py", JOBS)
    listed = processes.queuety("discover", "--app", "shop", "--format", "csv").succeed()
    assert listed == "name,kind,queue,max_attempts\nshop.deep.jobs.touch,task,default,3\n"


@pytest.mark.parametrize("app", ["shop", ""])
def test_a_row_can_run_nothing_but_a_job(processes, app):
    write("shop.py", "import os\ndef helper(name): open(name, 'w')\n")
    names = ["shop.helper", "shop.os.mkdir", "os.mkdir", "this.s", "..shop", "shop.__main__.x"]
    ids = [queuety.enqueue(name, {"name": "ran", "path": "ran"}) for name in names]
    output = processes.drain(app=app)
    assert not Path("ran").exists()
    assert "Zen of Python" not in output
    assert {(job.status, job.attempts) for job in map(queuety.get_job, ids)} == {("pending", 0)}


def test_with_an_app_nothing_outside_it_is_imported(processes):
    write("shop.py", "")
    write("outside.py", JOBS + "\n    Path('imported').touch()")
    job_id = queuety.enqueue("outside.touch", {"name": "ran"})
    processes.drain(app="shop")
    assert not Path("imported").exists()
    assert "the app (shop) does not define outside.touch" in queuety.get_job(job_id).error


def test_dispatching_while_the_app_is_imported_points_to_the_guard(processes):
    write("script.py", JOBS + '\n    touch.dispatch("again")')
    worker = processes.queuety("work", "--app", "script.py")
    assert worker.wait() == 1
    assert 'if __name__ == "__main__":' in worker.output
    assert queuety.list_jobs() == []


def test_an_app_that_fails_to_import_ends_the_worker_with_its_traceback(processes):
    write("shop.py", "open('imports', 'a').write('.')\nraise KeyError('STRIPE_KEY')")
    worker = processes.queuety("work", "--app", "shop", "--workers", 2)
    assert worker.wait() == 1
    assert worker.output.count("Traceback") == 1
    assert 'shop.py", line 2' in worker.output
    assert len(Path("imports").read_text()) <= 2


def test_an_app_that_kills_its_process_is_not_started_forever(processes):
    write("shop.py", "import os; os._exit(9)")
    worker = processes.queuety("work", "--app", "shop", "--workers", 1)
    assert worker.wait() == 1
    assert "exited with code 9 while importing the app" in worker.output


def test_the_app_may_choose_the_database(processes):
    write("shop.py", JOBS + "\n    queuety.configure('sqlite:///chosen.db')")
    processes.queuety(
        "dispatch", "shop.touch", "--payload", '{"name": "done"}', app="shop"
    ).succeed()
    assert "chosen.db" in processes.drain(app="shop")
    assert Path("done").exists()


def test_importing_queuety_and_asking_for_help_leave_sqlalchemy_alone(processes):
    processes.python("import sys, queuety.cli; assert 'sqlalchemy' not in sys.modules").succeed()
    write("shop.py", "import sys, queuety\n@queuety.task\ndef ask(): return list(sys.modules)")
    job_id = queuety.enqueue("shop.ask")
    processes.drain(app="shop")
    assert "sqlalchemy" not in queuety.wait(job_id)
