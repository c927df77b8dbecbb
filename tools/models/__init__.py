"""Fetches the public models and inputs that the manual and the tests use. See docs/models.md."""
