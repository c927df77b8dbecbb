"""Layers with state. The new state follows a node's own outputs."""

from depute.ops.recurrent import lstm, rnn, svdf  # noqa: F401
