"""LSTM: for one step, a sequence, or a sequence in both directions."""

from collections.abc import Callable

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.elementwise.activations import logistic
from depute.ops.helpers.checks import require, require_rank, require_shape, require_type
from depute.ops.recurrent import lstm_integer, sequence
from depute.ops.recurrent.lstm_cell import Cell, cells, check_cell
from depute.ops.recurrent.sequence import Layout, Values, present
from depute.ops.registry import operator

# (this step's inputs, hidden, memory) -> (hidden, memory)
Step = Callable[[list[np.ndarray], np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def is_basic(node: Node) -> bool:
    return node.options.get("kernel_type") == "BASIC"


def _shapes(node: Node, x: Tensor, *others: Tensor | None) -> list[Shape]:
    if is_basic(node):
        return _basic_shapes(node, x, *(present(node.operand(i), "operands") for i in range(1, 5)))
    layout, found = Layout.of(node, x), cells(node)
    for cell in found:
        check_cell(cell, layout)
        if x.type == "INT8":
            lstm_integer.Parameters.of(node, cell)
    require_type(node.outputs[0], x.type)
    require_type(node.outputs[max(len(node.outputs) - 2 * len(found) - 1, 0)], x.type)
    states = [state.shape for cell in found for state in (cell.hidden, cell.memory)]
    return sequence.output_shapes(node, layout, [cell.output_size for cell in found]) + states


def _cost(node: Node) -> int:
    layout = Layout.of(node, node.inputs[0])
    weights = (t.size for t in node.inputs[1:] if len(t.shape) == 2 and t.data is not None)
    return layout.steps * layout.batch * sum(weights)


def _state(node: Node) -> tuple[int, ...]:
    if node.op == "BIDIRECTIONAL_SEQUENCE_LSTM":
        return 35, 36, 37, 38
    return (1, 4) if is_basic(node) else (18, 19)


@operator("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", shape=_shapes, cost=_cost, state=_state)
@operator("BIDIRECTIONAL_SEQUENCE_LSTM", shape=_shapes, cost=_cost, state=_state)
def lstm(node: Node, *arrays: np.ndarray) -> list[np.ndarray]:
    if is_basic(node):
        return _basic(*arrays[:5])
    values, layout = Values(node, arrays), Layout.of(node, node.inputs[0])
    make_step = lstm_integer.step if node.inputs[0].type == "INT8" else _float_step
    outputs, states = [], []
    for cell in cells(node):
        step, order, history = make_step(node, cell, values), -1 if cell.backward else 1, []
        hidden, memory = (values[t].reshape(layout.batch, -1) for t in (cell.hidden, cell.memory))
        for inputs in zip(*(layout.by_step(values[x])[::order] for x in cell.inputs), strict=True):
            hidden, memory = step(list(inputs), hidden, memory)
            history.append(hidden)
        outputs.append(layout.joined(history[::order]))
        states += [hidden, memory]
    return sequence.both_directions(node, outputs) + states


def _clipped(x: np.ndarray, limit: float) -> np.ndarray:
    return np.maximum(np.fmin(x, limit), -limit) if limit > 0 else x


def _float_step(node: Node, cell: Cell, values: Values) -> Step:
    def step(
        inputs: list[np.ndarray], hidden: np.ndarray, memory: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        def gate(name: str, memory: np.ndarray) -> np.ndarray:
            g = cell.gates[name]
            if len(g.recurrent.shape) == 1:
                sums = hidden * values.real(g.recurrent)
            else:
                sums = values.product(hidden, g.recurrent)
            sums = sum(map(values.product, inputs, g.weights), sums)
            if g.peephole:
                sums = sums + memory * values.real(g.peephole)
            if g.norm:
                spread = np.sqrt(sums.var(1, keepdims=True) + 1e-8)
                sums = (sums - sums.mean(1, keepdims=True)) / spread * values[g.norm].ravel()
            sums = sums + values[g.bias].ravel()
            return sequence.activated(node, sums) if name == "cell" else logistic(sums)

        forget = gate("forget", memory)
        admit = gate("input", memory) if "input" in cell.gates else 1 - forget
        memory = _clipped(forget * memory + admit * gate("cell", memory), node.options["cell_clip"])
        shown = gate("output", memory) * sequence.activated(node, memory)
        if cell.projection:
            bias = values[cell.projection_bias].ravel() if cell.projection_bias else 0
            projected = values.product(shown, cell.projection) + bias
            shown = _clipped(projected, node.options["proj_clip"])
        return shown, memory

    return step


def _basic_shapes(node: Node, *operands: Tensor) -> list[Shape]:
    x, hidden, weights, bias, memory = operands
    for tensor in (*operands, *node.outputs):
        require(tensor.type == "FLOAT32", "the basic kernel is supported only in FLOAT32")
    require_rank(x, 2)
    require_rank(hidden, 2)
    (batch, depth), size = x.shape, hidden.shape[1]
    for tensor in (hidden, memory):
        require_shape(tensor, batch, size)
    require_shape(weights, 4 * size, depth + size)
    require_shape(bias, 4 * size)
    state = hidden.shape
    return [state, state, (batch, depth + size), (batch, 4 * size), state, state]


def _basic(*operands: np.ndarray) -> list[np.ndarray]:
    """The oldest form: one matrix for all gates, and its scratch space as outputs."""
    x, hidden, weights, bias, memory = operands
    joined = np.hstack([x, hidden])
    sums = joined @ weights.T + bias
    admit, news, forget, show = np.split(sums, 4, 1)
    memory = logistic(admit) * np.tanh(news) + logistic(forget) * memory
    hidden = logistic(show) * np.tanh(memory)
    return [hidden, memory, joined, sums, hidden, memory]
