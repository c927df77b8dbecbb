"""What there is to know about one of Google's delegates."""

from collections.abc import Callable
from dataclasses import dataclass, field

from depute.targets.rules import Graph, Source, Table


@dataclass(frozen=True)
class Limits:
    """Of the partitions with `min_nodes` or more, the delegate keeps the `most` largest."""

    source: Source
    most: int | None = None
    min_nodes: int = 1
    # Whether partitions are measured once nodes read float16 weights past their DEQUANTIZE.
    after_halves: bool = False


@dataclass(frozen=True)
class Target:
    # A node that breaks one of these stays on the CPU.
    support: Table
    limits: Limits
    # A node that is taken and breaks one of these makes the whole delegate fail.
    building: Table = field(default_factory=Table)
    # Whether LiteRT infers shapes before it asks the delegate, and gives up if one is dynamic.
    # Such a delegate also reads float16 weights itself. Any other sees the file as it is.
    needs_static_shapes: bool = True
    # Changes the facts, by node index, of nodes whose fate depends on that of others.
    settle: Callable[[Graph, dict[int, str]], None] | None = None
