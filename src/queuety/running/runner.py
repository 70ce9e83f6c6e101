"""The runner process: it imports the app and runs jobs, and never opens the queue's database."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

from queuety.composing.schedules import declared_schedules
from queuety.defining import registry
from queuety.defining.app import unusable_modules
from queuety.defining.calling import caretakers
from queuety.defining.pipeline import around_every_job, with_declarations
from queuety.dispatching.sinks import current_sink
from queuety.model import framework
from queuety.model.errors import AppError, QueuetyError
from queuety.model.faults import Fault
from queuety.running.imports import watching_imports
from queuety.running.initial_context import InitialContext
from queuety.running.link import SupervisorLink
from queuety.running.logs import show_logs
from queuety.running.os_settings import OsSettings
from queuety.running.protocol import Broken, Manifest, Order, Ready, Setup, refusal_of_greenlets
from queuety.running.signals import outlast_stop_signals, spare_forked_children
from queuety.running.solo import SoloRunner
from queuety.running.startup import load_app
from queuety.running.workshop import Workshop
from queuety.settings import process_settings


@watching_imports()
def main() -> None:
    OsSettings.note_calls()
    outlast_stop_signals()
    spare_forked_children()
    link = SupervisorLink(*map(int, sys.argv[1:]))
    del sys.argv[1:]
    orders = link.orders()
    setup = next(orders, None)
    if not isinstance(setup, Setup):
        return
    try:
        workshop = _open_workshop(setup)
        if setup.slots > 1 and (refusal := refusal_of_greenlets()):
            raise AppError(refusal.message)
        found = workshop.app, workshop.skipped, unusable_modules
        ready = Ready(workshop.settings, _manifest(), declared_schedules(), *found)
    except Exception as error:
        link.send(_broken(error))
        sys.exit(1)
    outlast_stop_signals()  # again, in case the app has set handlers of its own
    serve = _server(link, workshop, setup.slots)
    link.send(ready)
    serve(orders)
    workshop.shut_down()


def _open_workshop(setup: Setup) -> Workshop:
    context = InitialContext()
    workshop = Workshop(*context.run(partial(load_app, setup.flags)), context)
    if "database_url" not in setup.flags:
        current_sink().check_location()
    process_settings.pin_database()
    show_logs(workshop.settings.log_format)
    caretakers[:] = framework.installed
    workshop.start_up()
    show_logs(workshop.settings.log_format)  # again, for any handler that the hooks have added
    return workshop


def _server(
    link: SupervisorLink, workshop: Workshop, slots: int
) -> Callable[[Iterator[Order]], None]:
    if slots == 1:
        return SoloRunner(link, workshop).serve
    from queuety.running.shared import SharedRunner  # only here: it loads asyncio

    return SharedRunner(link, workshop, slots).serve


def _manifest() -> Manifest:
    definitions = list(registry.definitions().values())
    fixed = {each.name: each.options for each in definitions}  # checked now, not at the first job
    return {
        each.name: None if each.varies else with_declarations(fixed[each.name], around_every_job)
        for each in definitions
    }


def _broken(error: Exception) -> Broken:
    fault = Fault.of(error)
    if isinstance(error, QueuetyError):
        return Broken(fault.message, error.traceback if isinstance(error, AppError) else "")
    return Broken(f"loading the app failed: {fault}", fault.traceback)
