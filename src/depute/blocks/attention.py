"""Attention blocks: a pattern, which of its rows are heads and tokens, and its projections."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from depute.blocks.linear import Linear
from depute.blocks.upstream import Upstream, upstream
from depute.lower.attention import pattern
from depute.lower.attention.pattern import Pattern
from depute.lower.flow import Flow
from depute.lower.primitives import Operand
from depute.model import Node, Shape, Tensor

BATCH, KV_HEAD, GROUP, TOKEN = range(4)
# A gate or a norm may stand before the output's projection.
_MOST_STEPS = 8


@dataclass(frozen=True, eq=False)
class AttentionBlock:
    kind: ClassVar[str] = "attention"

    layer: int
    core: Pattern
    # For each part of the rows: its role, its axis in the pattern, its step there, and its size.
    axes: tuple[tuple[int, int, int, int], ...]
    queries: Upstream
    keys: Upstream
    values: Upstream
    out: Linear | None
    nodes: tuple[Node, ...]

    def size(self, *roles: int) -> int:
        return math.prod(size for role, _, _, size in self.axes if role in roles)

    def arranged(self, operand: Operand, without: Shape = ()) -> Operand:
        """With its rows in the order of the roles. Those `without` stay at index 0."""
        rank, kept = len(self.core.output.shape) - 1, [a for a in self.axes if a[0] not in without]
        strides = [operand.strides[axis] * step for _, axis, step, _ in kept]
        shape = [size for *_, size in kept]
        return operand.restrided(
            [*shape, *operand.shape[rank:]], [*strides, *operand.strides[rank:]]
        )


def find(flow: Flow) -> Iterator[AttentionBlock]:
    for layer, core in enumerate(pattern.find(flow)):
        q, k, v = (
            upstream(flow, [operand.tensor for operand in operands])
            for operands in ([core.queries], core.keys, core.values)
        )
        inside = flow.private(core.nodes, flow.makers[core.output.tensor], ())
        after = _up_to_projection(flow, core.output.tensor)
        out = Linear.of(after[-1]) if after else None
        nodes = flow.in_order([*q.nodes, *k.nodes, *v.nodes, *inside, *after])
        yield AttentionBlock(layer, core, _axes(core, out), q, k, v, out, tuple(nodes))


def _up_to_projection(flow: Flow, tensor: Tensor) -> list[Node]:
    """The nodes up to the linear one that takes the heads' results, if there is one."""
    nodes: list[Node] = []
    while (node := flow.only_reader(tensor)) and len(nodes) < _MOST_STEPS:
        nodes.append(node)
        if Linear.of(node):
            return nodes
        if len(node.outputs) != 1 or node.outputs[0].size != tensor.size:
            break
        tensor = node.outputs[0]
    return []


def _axes(core: Pattern, out: Linear | None) -> tuple[tuple[int, int, int, int], ...]:
    """The output is [batch, token, head, part], and its projection says where heads begin."""
    *sizes, width = core.output.shape
    strides = core.output.strides[:-1]
    is_shared = [
        not any(x.strides[a] for x in (*core.keys, *core.values)) for a in range(len(sizes))
    ]
    features = out.shape[1] if out and out.is_by_rows and out.shape[1] % width == 0 else None
    longest = max(range(len(sizes)), key=lambda a: sizes[a] * is_shared[a], default=None)
    axes = []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        if features:
            heads = math.gcd(max(features // stride, 1), size)
        else:
            heads = 1 if axis == longest and is_shared[axis] else size
        outer, inner = (TOKEN, GROUP) if is_shared[axis] else (BATCH, KV_HEAD)
        axes += [(outer, axis, heads, size // heads), (inner, axis, 1, heads)]
    return tuple(sorted(axes, key=lambda a: (a[0], -strides[a[1]] * a[2])))
