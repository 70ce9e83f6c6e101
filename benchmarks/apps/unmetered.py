"""The queuety command with the recording of metrics taken out, which no setting does."""

from queuety.cli import main
from queuety.store import rollups, transitions

if __name__ == "__main__":
    (steps := list(transitions.CONSEQUENCES)).remove(rollups.count_endings)
    transitions.CONSEQUENCES = tuple(steps)
    main()
