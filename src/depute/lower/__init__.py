"""Rewrites operators into a few primitives, and fuses them, so that back ends stay small."""

from depute.lower.builder import Unsupported
from depute.lower.fusion import fuse
from depute.lower.primitives import Primitive
from depute.lower.rules import lower_node
from depute.runtime.delegate import Partition

__all__ = ["Unsupported", "lower", "lower_node"]


def lower(partition: Partition) -> list[Primitive]:
    primitives = [primitive for node in partition.nodes for primitive in lower_node(node)]
    return fuse(primitives, kept=set(partition.outputs))
