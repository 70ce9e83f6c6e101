"""Reading what jobs have emitted and saved, from any process."""
