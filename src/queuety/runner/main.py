"""The runner process. It imports the app and runs jobs. Only a job opens the database here."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from queuety.builders.schedules import declared_schedules
from queuety.definitions import registry
from queuety.definitions.app.importing import unusable_modules
from queuety.definitions.definition import Definition
from queuety.definitions.invoke.middleware import around_every_job, with_declarations
from queuety.model import framework
from queuety.model.errors import AppError, QueuetyError, SettingsError
from queuety.model.framework import framework_hooks
from queuety.model.jobs.faults import Fault
from queuety.model.options import Options, has_flow_to_add
from queuety.runner.isolation.context_vars import InitialContext
from queuety.runner.isolation.import_watch import watching_imports
from queuety.runner.isolation.process_state import OsSettings
from queuety.runner.loaded_app import LoadedApp, load_app
from queuety.runner.log_format import app_logs_to_console, show_logs
from queuety.runner.pipes import SupervisorPipes
from queuety.runner.protocol import Manifest, Order, Ready, Setup, StartFailed, refusal_of_greenlets
from queuety.runner.run_states import with_states
from queuety.runner.single_slot import SingleSlotRunner
from queuety.runner.stack_dumps import dump_stacks_to
from queuety.runner.stop_signals import reset_signals_in_forks, survive_stop_signals
from queuety.settings import process_settings
from queuety.submit.sinks import current_sink, interceptor


@watching_imports()
def main() -> None:
    OsSettings.note_calls()
    survive_stop_signals()
    reset_signals_in_forks()
    *pipes, stack_pipe = map(int, sys.argv[1:])
    link = SupervisorPipes(*pipes)
    dump_stacks_to(stack_pipe)
    del sys.argv[1:]
    orders = link.orders()
    setup = next(orders, None)
    if not isinstance(setup, Setup):
        return
    try:
        app = _load_app(setup)
        if setup.slots > 1 and (refusal := refusal_of_greenlets()):
            raise AppError(refusal.message)
        found = app.app, app.skipped, unusable_modules
        known = registry.by_alias() | registry.definitions()
        keyed = {name for name, it in known.items() if it.may_have_keys}
        ready = Ready(app.settings, _manifest(), declared_schedules(), *found, keyed)
        ready.logs_to_console = app_logs_to_console()
    except Exception as error:
        link.send(_start_failed(error))
        sys.exit(1)
    survive_stop_signals()  # again, in case the app has set handlers of its own
    serve = _server(link, app, setup.slots)
    link.send(ready)
    serve(with_states(orders))
    app.shut_down()


def _load_app(setup: Setup) -> LoadedApp:
    context = InitialContext()
    app = LoadedApp(*context.run(partial(load_app, setup.flags)), context)
    if (eager := interceptor()) and eager.runs_jobs:
        raise SettingsError(
            "eager is on, so jobs run as they are dispatched, and never on a worker"
        )
    if "database_url" not in setup.flags:
        current_sink().check_location()
    process_settings.pin_database()
    show_logs(app.settings.log_format, in_a_runner=True)
    framework_hooks[:] = framework.installed
    app.start_up()
    show_logs(app.settings.log_format, in_a_runner=True)  # again, for the hooks' own handlers
    return app


def _server(link: SupervisorPipes, app: LoadedApp, slots: int) -> Callable[[Iterator[Order]], None]:
    if slots == 1:
        return SingleSlotRunner(link, app).serve
    from queuety.runner.multi_slot import MultiSlotRunner  # only here: it loads asyncio

    return MultiSlotRunner(link, app, slots).serve


def _manifest() -> Manifest:
    return {each.name: _for_claims(each) for each in list(registry.definitions().values())}


def _for_claims(definition: Definition) -> Options | None:
    options = definition.options  # checked now, not at the first job
    if definition.varies or has_flow_to_add(options):
        return None
    return with_declarations(replace(options, retry_on=None), around_every_job)


def _start_failed(error: Exception) -> StartFailed:
    fault = Fault.of(error)
    if isinstance(error, QueuetyError):
        return StartFailed(fault.message, error.traceback if isinstance(error, AppError) else "")
    return StartFailed(f"loading the app failed: {fault}", fault.traceback)
