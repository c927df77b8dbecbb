"""A network's layers: convolutions, matrix products, pools, norms and embeddings."""
