"""Groups nodes as LiteRT does, and applies a delegate's limits to the groups."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from depute.model import Node
from depute.targets.rules import Limits


def grouped(nodes: Sequence[Node], taken: Collection[int]) -> list[list[int]]:
    """Returns the partitions of the nodes whose indices are `taken`.

    This is PartitionGraphIntoIndependentNodeSubsets, in tflite/graph_info.cc. It fills one subset
    with every node of one side that is ready, then one for the other side, and starts with the
    side of the first node. Nodes with side effects keep their order.
    """
    ready: dict[int, int] = {}
    subsets, last_effect = defaultdict(list), 0
    for node in nodes:
        has_effects = _has_effects(node)
        turn = max((ready.get(tensor.index, 0) for tensor in node.inputs), default=0)
        turn = max(turn, last_effect) if has_effects else turn
        turn += turn % 2 != ((node.index in taken) != (nodes[0].index in taken))
        last_effect = turn if has_effects else last_effect
        ready.update((tensor.index, turn) for tensor in node.outputs)
        if node.index in taken:
            subsets[turn].append(node.index)
    return [subsets[turn] for turn in sorted(subsets)]


def over_limits(partitions: Sequence[list[int]], limits: Limits) -> dict[int, str]:
    """Returns why each node is dropped. Of two partitions of one size, the first is kept."""
    facts = {}
    for place, members in enumerate(sorted(partitions, key=len, reverse=True)):
        if len(members) < limits.min_nodes:
            fact = f"its partition's size, {len(members)}, is below {limits.min_nodes}"
        elif limits.most is not None and place >= limits.most:
            kept = "largest partition" if limits.most == 1 else f"{limits.most} largest partitions"
            fact = f"the delegate keeps only the {kept}, of {len(partitions)}"
        else:
            continue
        facts.update(dict.fromkeys(members, fact))
    return facts


def _has_effects(node: Node) -> bool:
    """Subgraph::OpMightHaveSideEffect, in tflite/core/subgraph.cc."""
    uses_resources = any(tensor.type == "RESOURCE" for tensor in (*node.inputs, *node.outputs))
    return uses_resources or node.kind in ("IF", "WHILE", "CALL_ONCE")
