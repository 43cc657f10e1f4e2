"""Benchmark workloads, and tfkiln timed beside its peers. `python -m bench --help` lists the commands."""
