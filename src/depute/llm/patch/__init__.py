"""Watching and replacing a transformer's blocks with Python functions."""

from depute.llm.patch.calls import Seen
from depute.llm.patch.delegate import Patch
from depute.llm.patch.ffn import FfnWeights

__all__ = ["FfnWeights", "Patch", "Seen"]
