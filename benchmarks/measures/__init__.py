"""Each module is one part of the benchmark, and has `run(bench)`."""
