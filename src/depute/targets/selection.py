"""Which nodes of one subgraph a delegate takes. Nodes go by their indices here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from depute.model import Node
from depute.targets.partitions import grouped, over_limits
from depute.targets.rules import Graph, Site, Table, Target

_LEFT_BEHIND = "it unpacks float16 weights, and is delegated only if every other node is"


@dataclass(frozen=True)
class Selection:
    partitions: list[list[int]]
    # The facts that break a rule, and those of the nodes that are left out for another reason.
    unsupported: dict[int, str]
    lost: dict[int, str]
    # The facts of the nodes that are taken, and that the delegate then cannot build.
    unbuildable: dict[int, str]


def select(
    target: Target, nodes: Sequence[Node], persistent: Collection[int], api_level: int
) -> Selection:
    """Partitions a subgraph as FP16GraphPartitionHelper does, in tflite/delegates/utils.cc."""
    unpackers = [node for node in nodes if target.needs_static_shapes and _unpacks_float16(node)]
    float16 = {node.outputs[0].index: node.inputs[0] for node in unpackers}
    seen = [replace(n, inputs=tuple(float16.get(t.index, t) for t in n.inputs)) for n in nodes]
    graph = Graph(seen, persistent)

    def facts(table: Table, indices: Collection[int]) -> dict[int, str]:
        found = {i: table.objection(Site(seen[i], graph, api_level)) for i in sorted(indices)}
        return {i: objection[1] for i, objection in found.items() if objection}

    everything = {node.index for node in nodes}
    asked = everything - {node.index for node in unpackers}
    unsupported, lost = facts(target.support, asked), {}
    if target.settle:
        target.settle(graph, unsupported)
    if unsupported:  # otherwise no limit applies
        measured = seen if target.limits.after_float16 else nodes
        lost = over_limits(grouped(measured, asked - unsupported.keys()), target.limits)
        lost |= {node.index: _LEFT_BEHIND for node in unpackers}
    taken = everything - unsupported.keys() - lost.keys()
    final = [(seen if node.index in taken else nodes)[node.index] for node in nodes]
    return Selection(
        grouped(final, taken), unsupported, lost, facts(target.building, taken & asked)
    )


def _unpacks_float16(node: Node) -> bool:
    if node.kind != "DEQUANTIZE" or not (node.inputs and node.outputs):
        return False
    return node.inputs[0].type == "FLOAT16" and node.inputs[0].data is not None
