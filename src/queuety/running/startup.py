"""What a runner and a command both do first: import the app, and hear what it configures."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from queuety.defining.app import import_app
from queuety.defining.finding import Finder
from queuety.model import framework
from queuety.model.errors import AppError, QueuetyError, SettingsError
from queuety.model.faults import Fault
from queuety.settings import Settings, process_settings

_DJANGO_SETTINGS = ("settings*.py", "*/settings*.py", "settings/*.py", "*/settings/*.py")


def load_app(flags: Mapping[str, object]) -> tuple[Settings, Finder]:
    process_settings.set_flags(flags)
    if os.environ.get("DJANGO_SETTINGS_MODULE") and find_spec("django"):
        _set_up_django()
    app = process_settings.current().app
    finder = Finder(app)
    settings = process_settings.read_again()
    _refuse_default_file_in_django_project()
    return settings, finder if settings.app == app else Finder((*app, *settings.app))


def _refuse_default_file_in_django_project() -> None:
    """Beside manage.py, the default file is not the queue, even if a mistake has created it."""
    if (
        framework.installed
        or not Path("manage.py").is_file()
        or process_settings.names_a_database()
    ):
        return
    files = (file for pattern in _DJANGO_SETTINGS for file in Path().glob(pattern))
    if any(b"queuety.contrib.django" in file.read_bytes() for file in files):
        raise SettingsError(
            "this Django project's queue is not in queuety.db; run `python manage.py queuety`, or "
            "set DJANGO_SETTINGS_MODULE"
        )


def _set_up_django() -> None:
    """No module that uses its models can be imported before this."""
    import django.apps

    import_app(())  # for the path
    try:
        if not django.apps.apps.ready:
            django.setup()
    except QueuetyError:
        raise
    except Exception as error:
        fault = Fault.of(error)
        raise AppError(f"setting up Django failed: {fault}", fault.traceback) from error
