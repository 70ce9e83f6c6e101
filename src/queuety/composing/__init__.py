"""Putting jobs together: schedules, tracked batches and workflows, as users describe them."""
