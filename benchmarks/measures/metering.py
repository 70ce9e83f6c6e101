"""What recording the metrics costs a drain."""

from measures.drain import compare_drains, drain
from trials import App, Bench, Figures


def unmetered(app: App, jobs: int, processes: int) -> Figures:
    app.COMMAND = "apps.unmetered"
    return drain(app, jobs, processes)


def run(bench: Bench) -> None:
    ways = {"With metrics": drain, "Without": unmetered}
    compare_drains(bench, ways, costly=drain, feature="metrics", target=0.9)
