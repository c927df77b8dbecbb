"""One reader for each kind of file. Each `read` function is called through `sandbox.read`."""
