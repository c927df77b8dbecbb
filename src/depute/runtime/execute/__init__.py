"""Schedules partitions, binds them to memory, runs them and falls back."""
