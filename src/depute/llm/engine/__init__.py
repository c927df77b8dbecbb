"""Tokens in, logits out: drives a model's prefill and decode signatures around one KV cache."""
