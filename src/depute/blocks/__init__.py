"""A transformer's attention and feed-forward blocks, found by their structure and not by names."""

from collections.abc import Iterable

from depute.blocks import attention, ffn
from depute.blocks.attention import AttentionBlock
from depute.blocks.ffn import FfnBlock
from depute.lower.flow import Flow
from depute.model import Node

Block = AttentionBlock | FfnBlock


def find_blocks(nodes: Iterable[Node]) -> list[Block]:
    """In the order that they run. The blocks of each kind are numbered from 0, as its layers."""
    flow = Flow(node for node in nodes if _is_settled(node))
    blocks: list[Block] = [*attention.find(flow), *ffn.find(flow)]
    by_last = {block.nodes[-1]: block for block in blocks}
    return [by_last[node] for node in flow.in_order(by_last)]


def _is_settled(node: Node) -> bool:
    return all(tensor.size and not tensor.is_dynamic for tensor in (*node.inputs, *node.outputs))
