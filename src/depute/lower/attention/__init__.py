"""Scaled dot-product attention: finding it among a graph's nodes, and making it one primitive."""
