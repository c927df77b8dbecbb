"""Finds what there is to read, in folders, archives and caches, within the limits."""
