"""Checks a library against `reference`, as far as this machine can run it, and never in-process."""
