"""What a library runs: a whole model, or the partitions that it takes from LiteRT."""
