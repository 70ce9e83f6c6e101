"""The same small app, written for each queue. Each finds its store in BENCH_URL, and has:

install()            prepare an empty store
send_each(numbers)   dispatch a job for each, one call at a time
send_all(numbers)    the same, by the quickest way that the queue has
is_drained()         whether the store shows no job waiting or running
workers(processes)   the commands that start that many worker processes

Those that have workflows also have this, which is all that DBOS has beside the first and the last:

run_workflows(count, steps)   start that many, wait for all, and return the steps that each took
"""
