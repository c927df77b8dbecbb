"""Operators that reduce or search along an axis."""
