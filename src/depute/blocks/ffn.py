"""Feed-forward blocks: down(activation(up(x))), or down(activation(gate(x)) * up(x))."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from depute.blocks import activation
from depute.blocks.linear import Linear, real
from depute.lower.flow import RESHAPES, Flow, columns, number
from depute.model import Node, Tensor
from depute.ops.helpers.quantized import activation_of
from depute.ops.movement.slicing import sliced_input

# No activation is written with more.
_MOST_NODES = 48


@dataclass(frozen=True)
class Projection:
    """Some of a linear node's outputs, with their bias."""

    linear: Linear
    channels: range
    # A constant that a later node adds.
    added: Tensor | None
    output: Tensor
    # From the linear node to the output.
    nodes: tuple[Node, ...]

    @classmethod
    def whole(cls, linear: Linear) -> "Projection":
        return cls(linear, range(linear.shape[0]), None, linear.node.outputs[0], (linear.node,))

    def then(self, node: Node, output: Tensor) -> "Projection | None":
        """With a node after it, if that only reshapes it, takes a part, or adds the bias."""
        longer = replace(self, output=output, nodes=(*self.nodes, node))
        if node.kind in RESHAPES and output.shape[-1:] == self.output.shape[-1:]:
            return longer
        if taken := columns(node, output):
            return replace(longer, channels=self.channels[taken.start : taken.stop])
        is_plain = not self.added and all(activation_of(each) == "NONE" for each in self.nodes)
        if node.kind == "ADD" and is_plain and len(self.channels) == self.linear.shape[0]:
            (other,) = [tensor for tensor in node.inputs if tensor is not self.output] or [output]
            is_a_row = other.shape[-1:] == (other.size,) == (len(self.channels),)
            if other.data is not None and is_a_row:
                return replace(longer, added=other)
        return None

    def matrix(self) -> np.ndarray:
        return self.linear.matrix()[self.channels.start : self.channels.stop]

    def bias(self) -> np.ndarray:
        terms = (real(tensor).ravel() for tensor in (self.linear.bias, self.added) if tensor)
        total = sum(terms, np.zeros(self.linear.shape[0], np.float32))
        return total[self.channels.start : self.channels.stop]

    def activated(self, x: np.ndarray) -> np.ndarray:
        for node in self.nodes:
            x = activation.fused(node, x)
        return x


@dataclass(frozen=True, eq=False)
class FfnBlock:
    kind: ClassVar[str] = "ffn"

    layer: int
    input: Tensor
    gate: Projection | None
    up: Projection
    down: Projection
    # The elementwise nodes between the projections, and then all the nodes.
    middle: tuple[Node, ...]
    nodes: tuple[Node, ...]

    def activation(self, x: np.ndarray) -> np.ndarray:
        x = np.asarray(x, np.float32)
        return self.mixed(x, np.ones_like(x)) if self.gate else self.mixed(x)

    def mixed(self, *values: np.ndarray) -> np.ndarray:
        """What `down` gets, if the projections before it give these values."""
        pairs = zip(filter(None, (self.gate, self.up)), values, strict=True)
        given = {each.output: each.activated(x) for each, x in pairs}
        return activation.evaluate(self.middle, given, self.down.linear.input)


def find(flow: Flow) -> Iterator[FfnBlock]:
    count, used = 0, set[Node]()
    for node in flow.nodes:
        down = Linear.of(node)
        block = _before(flow, down, count) if down and down.is_by_rows else None
        if block and used.isdisjoint(block.nodes):
            used.update(block.nodes)
            count += 1
            yield block


def _before(flow: Flow, down: Linear, layer: int) -> FfnBlock | None:
    sources, middle = _middle(flow, down.input)
    inputs = {_unchanged(flow, each.linear.input) for each in sources}
    shapes = {(each.linear.shape[1], len(each.channels)) for each in sources}
    if len(sources) > 2 or len(inputs) != 1 or shapes != {down.shape}:
        return None
    (x,), last = inputs, Projection.whole(down)
    if (reader := flow.only_reader(last.output)) and reader.kind == "ADD":
        last = last.then(reader, reader.outputs[0]) or last
    if any(activation_of(node) != "NONE" for node in last.nodes) or last.output.size != x.size:
        return None
    nodes = flow.in_order([*middle, *(n for each in (*sources, last) for n in each.nodes)])
    block = FfnBlock(layer, x, None, sources[0], last, tuple(flow.in_order(middle)), tuple(nodes))
    if len(sources) == 1:
        return None if activation.name_of(block.activation) == "none" else block
    gated = (replace(block, gate=gate, up=up) for gate, up in (sources, sources[::-1]))
    return next(filter(_is_gated, gated), None)


def _middle(flow: Flow, end: Tensor) -> tuple[list[Projection], list[Node]]:
    """The projections that the tensor is an elementwise function of, and that function's nodes."""
    sources, nodes, seen, pending = list[Projection](), list[Node](), {end}, [end]
    while pending:
        tensor = pending.pop()
        node = flow.makers.get(tensor)
        if source := _projection(flow, tensor):
            sources.append(source)
            continue
        if not node or node.kind not in activation.ELEMENTWISE or len(nodes) > _MOST_NODES:
            return [], []
        operands = node.inputs[:1] if node.kind in RESHAPES else node.inputs
        fresh = {operand for operand in operands if number(operand) is None} - seen
        if any(operand.size != end.size for operand in fresh):
            return [], []
        nodes.append(node)
        seen |= fresh
        pending += sorted(fresh, key=lambda operand: operand.index)
    return sources, nodes


def _projection(flow: Flow, tensor: Tensor, steps: int = 4) -> Projection | None:
    node = flow.makers.get(tensor)
    if linear := Linear.of(node):
        return Projection.whole(linear) if linear.is_by_rows else None
    if not node or not steps or not node.inputs:
        return None
    is_second = node.kind == "ADD" and node.inputs[0].data is not None
    earlier = _projection(flow, node.inputs[1 if is_second else sliced_input(node)], steps - 1)
    return earlier and earlier.then(node, tensor)


def _unchanged(flow: Flow, tensor: Tensor) -> Tensor:
    while (node := flow.makers.get(tensor)) and node.kind in RESHAPES:
        tensor = node.inputs[0]
    return tensor


def _is_gated(block: FfnBlock) -> bool:
    gate, up = activation.PROBES, np.roll(activation.PROBES, 40)
    return np.allclose(block.mixed(gate, up), block.activation(gate) * up, atol=1e-4)
