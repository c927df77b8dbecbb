"""Runs the benchmarks of `bench` and `tune`."""
