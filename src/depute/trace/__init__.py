"""Follows an Android app to the source of its inference engine. `tracing.py` is the way in."""
