"""One reader for each kind of file. Those with a `read` function run in `sandbox.py`."""
