"""Latency statistics, thermal throttling, and the sensors that show it."""
