"""Operators for spectra, sound and text."""
