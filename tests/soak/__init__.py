"""A seeded soak: jobs go through while workers and the server are killed and frozen."""
