"""The simple recurrent layer: for one step, a sequence, or a sequence in both directions."""

from dataclasses import dataclass

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import require_rank, require_type
from depute.ops.recurrent import sequence
from depute.ops.recurrent.sequence import Layout, Values, present
from depute.ops.registry import operator


@dataclass(frozen=True)
class Cell:
    # Each input, with its weights.
    sources: list[tuple[Tensor, Tensor]]
    recurrent: Tensor
    bias: Tensor
    state: Tensor
    backward: bool


def cells(node: Node) -> list[Cell]:
    found, x, extra = [], node.inputs[0], node.operand(9)
    for side in range(2 if node.op.startswith("BI") else 1):
        weights, *rest = (present(node.operand(1 + 4 * side + i), "operands") for i in range(4))
        if extra and node.operand(10):
            sources = [(x, weights), (extra, present(node.operand(10 + side), "extra weights"))]
        else:  # without weights of its own, the extra input is the backward layer's
            sources = [(extra if extra and side else x, weights)]
        found.append(Cell(sources, rest[0], rest[1], rest[2], backward=bool(side)))
    return found


def _shapes(node: Node, x: Tensor, *_: Tensor | None) -> list[Shape]:
    layout, sizes = Layout.of(node, x), []
    for cell in cells(node):
        require_rank(cell.recurrent, 2)
        sizes.append(size := cell.recurrent.shape[0])
        for source, weights in cell.sources:
            sequence.check_input(layout, source, "FLOAT32")
            sequence.check_matrix(x, weights, size, source.shape[-1])
        sequence.check_matrix(x, cell.recurrent, size, size)
        sequence.check_float(cell.bias, size, "bias")
        sequence.check_float(cell.state, layout.batch * size, "state")
    for output in node.outputs:
        require_type(output, "FLOAT32")
    return sequence.output_shapes(node, layout, sizes) + [cell.state.shape for cell in cells(node)]


def _cost(node: Node) -> int:
    layout = Layout.of(node, node.inputs[0])
    each = sum(cell.recurrent.size + sum(w.size for _, w in cell.sources) for cell in cells(node))
    return layout.steps * layout.batch * each


@operator("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", shape=_shapes, cost=_cost, state=lambda _: (4,))
@operator("BIDIRECTIONAL_SEQUENCE_RNN", shape=_shapes, cost=_cost, state=lambda _: (4, 8))
def rnn(node: Node, *arrays: np.ndarray | None) -> list[np.ndarray]:
    values, layout = Values(node, arrays), Layout.of(node, node.inputs[0])
    outputs, states = [], []
    for cell in cells(node):
        order, fed = -1 if cell.backward else 1, values[cell.bias].ravel()
        for source, weights in cell.sources:
            fed = fed + values.product(layout.by_step(values[source]), weights)
        history = [values[cell.state].reshape(layout.batch, -1)]
        for step in fed[::order]:
            sums = step + values.product(history[-1], cell.recurrent)
            history.append(sequence.activated(node, sums))
        outputs.append(layout.joined(history[1:][::order]))
        states.append(history[-1])
    return sequence.both_directions(node, outputs) + states
