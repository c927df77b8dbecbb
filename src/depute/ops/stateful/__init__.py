"""Operators that remember something from run to run."""
