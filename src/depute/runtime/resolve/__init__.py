"""From a stored subgraph to one whose shapes are known and whose constants are folded."""
