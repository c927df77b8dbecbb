"""Decides a layer's tiles, algorithm and weight layout. Nothing here emits code."""
