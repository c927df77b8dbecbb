"""Finds, loads and runs compiled programs. A warm cache needs no compiler."""
