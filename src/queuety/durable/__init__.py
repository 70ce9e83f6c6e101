"""Steps, waits and child jobs, as a running job sees them."""
