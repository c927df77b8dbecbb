"""Tokens in, logits out: drives a model's prefill and decode signatures around one KV cache."""

from depute.llm.engine.engine import Engine
from depute.llm.engine.layout import Layout

__all__ = ["Engine", "Layout"]
