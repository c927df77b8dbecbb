"""Operators that copy, rearrange or fill in elements."""
