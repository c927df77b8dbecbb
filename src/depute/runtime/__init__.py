"""From a graph to a list of steps: shapes, partitions, memory, execution and fallback."""
