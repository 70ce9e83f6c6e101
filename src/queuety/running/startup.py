"""What a runner and a command both do first: import the app, and hear what it configures."""

from collections.abc import Mapping

from queuety.defining.finding import Finder
from queuety.settings import Settings, process_settings


def load_app(flags: Mapping[str, object]) -> tuple[Settings, Finder]:
    process_settings.set_flags(flags)
    app = process_settings.current().app
    finder = Finder(app)
    settings = process_settings.current()
    return settings, finder if settings.app == app else Finder((*app, *settings.app))
