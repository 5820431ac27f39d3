"""Benchmarks: `make bench`, or some of them with `make bench ARGS="rates cli"`."""
