"""Compares a delegate's results with those of `reference`."""
