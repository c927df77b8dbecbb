"""Watching and replacing a transformer's blocks with Python functions."""
