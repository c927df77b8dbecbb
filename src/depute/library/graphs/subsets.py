"""Predicts how LiteRT groups a delegate's nodes into partitions, as its `graph_info.cc` does."""

from collections.abc import Collection
from typing import NamedTuple

from depute.model import Node, Subgraph


class Subset(NamedTuple):
    nodes: list[Node]
    # The indices of the tensors that are read outside it, in ascending order.
    outputs: list[int]


def has_side_effect(node: Node) -> bool:
    has_resource = any(tensor.type == "RESOURCE" for tensor in (*node.inputs, *node.outputs))
    return has_resource or node.kind in ("IF", "WHILE", "CALL_ONCE")


def subsets(subgraph: Subgraph, taken: Collection[Node]) -> list[Subset]:
    """The first node says whose turn it is. Each turn has every node of that side that can run.

    A node comes after those that it depends on, so one pass finds each one's turn.
    """
    starts_taken = bool(subgraph.nodes) and subgraph.nodes[0] in taken
    turns: dict[Node, int] = {}
    ready: dict[int, int] = {}
    last_effect = 0
    for node in subgraph.nodes:
        turn = max((ready.get(tensor.index, 0) for tensor in node.inputs), default=0)
        turn = max(turn, last_effect) if has_side_effect(node) else turn
        turns[node] = turn = turn + (turn % 2 == ((node in taken) == starts_taken))
        last_effect = turn if has_side_effect(node) else last_effect
        ready.update((tensor.index, turn) for tensor in node.outputs)
    leaving = {t.index for n in turns for t in n.inputs if ready.get(t.index) != turns[n]}
    leaving.update(tensor.index for tensor in subgraph.outputs)
    groups: dict[int, list[Node]] = {}
    for node in (node for node in subgraph.nodes if node in taken):
        groups.setdefault(turns[node], []).append(node)
    return [
        Subset(nodes, sorted({t.index for node in nodes for t in node.outputs} & leaving))
        for _, nodes in sorted(groups.items())
    ]
