"""Measures dpproxy from outside, beside plain PostgreSQL and its peers. Start it with `benchmarks/run`."""
