"""What the tests share: databases, processes, and the log of what jobs really did."""
