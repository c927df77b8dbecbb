"""Joins what was read into the chain, one file for each link."""
