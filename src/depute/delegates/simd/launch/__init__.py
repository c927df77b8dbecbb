"""Finds, loads and runs compiled programs. With a warm cache, this is all that is imported."""
