"""Rewrites operators into a few primitives, and fuses them, so that back ends stay small."""

from depute.lower.attention import pattern, rule
from depute.lower.builder import Builder, Unsupported
from depute.lower.flow import Flow
from depute.lower.fusion import fuse
from depute.lower.primitives import Primitive
from depute.lower.rules import lower_node
from depute.runtime.delegate import Partition

__all__ = ["Builder", "Unsupported", "lower", "lower_node"]


def lower(partition: Partition) -> list[Primitive]:
    """For a back end that has every primitive. Others lower each node, and fuse those."""
    flow, kept, builder = Flow(partition.nodes), set(partition.outputs), Builder(keeps_blocks=True)
    attentions = {
        flow.makers[found.output.tensor]: found
        for found in pattern.find(flow)
        if rule.is_fusable(found) and found.softmax.outputs[0] not in kept
    }
    replaced = {node for found in attentions.values() for node in found.nodes}
    needed, nodes = set(kept), []
    for node in reversed(partition.nodes):
        if node not in replaced or node.outputs[0] in needed:
            nodes.append(node)
            needed.update(attentions[node].reads() if node in attentions else node.inputs)
    for node in reversed(nodes):
        if node in attentions:
            rule.attend(builder, attentions[node])
        else:
            lower_node(node, builder)
    return fuse(builder.primitives, kept)
