"""What ran where, and why not elsewhere."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class NodeReport:
    subgraph: int
    index: int
    op: str
    delegate: str
    # The reason of each delegate that was asked first and declined, or failed, by its name.
    refusals: Mapping[str, str]


@dataclass(frozen=True)
class Delegation:
    # The operators that run at `invoke`.
    nodes: tuple[NodeReport, ...]
    # Those that `reference` computed once, beforehand, because their inputs are constant.
    folded: tuple[NodeReport, ...]
