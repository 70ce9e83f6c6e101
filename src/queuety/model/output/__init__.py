"""A job's output besides its result, as plain values: its stream, artifacts and spending."""
