"""An LSTM's operands by name, and what must hold of them."""

from dataclasses import dataclass

from depute.model import Node, Tensor
from depute.ops.helpers.checks import describe, require, require_rank, require_real, require_type
from depute.ops.recurrent import sequence
from depute.ops.recurrent.sequence import Layout, present

GATES = ("input", "forget", "cell", "output")


@dataclass(frozen=True)
class Gate:
    # One for each of the cell's inputs.
    weights: list[Tensor]
    recurrent: Tensor
    peephole: Tensor | None
    bias: Tensor
    norm: Tensor | None


@dataclass(frozen=True)
class Cell:
    inputs: list[Tensor]
    # Without an input gate, it is one minus the forget gate.
    gates: dict[str, Gate]
    projection: Tensor | None
    projection_bias: Tensor | None
    hidden: Tensor
    memory: Tensor
    backward: bool

    @property
    def size(self) -> int:
        return self.gates["output"].weights[0].shape[0]

    @property
    def output_size(self) -> int:
        return self.projection.shape[0] if self.projection else self.size


def cells(node: Node) -> list[Cell]:
    if node.op != "BIDIRECTIONAL_SEQUENCE_LSTM":
        return [_cell(node, [node.inputs[0]], 1, 18, norms=20)]
    x, extra = node.inputs[0], _optional(node, 39)
    if extra and _optional(node, 41):
        return [_cell(node, [x, extra], 1, 35, 40), _cell(node, [x, extra], 18, 37, 44)]
    # Without weights of its own, the extra input is the backward layer's.
    return [_cell(node, [x], 1, 35), _cell(node, [extra or x], 18, 37)]


def _optional(node: Node, position: int) -> Tensor | None:
    tensor = node.operand(position)
    return tensor if tensor and tensor.size else None


def _cell(
    node: Node, inputs: list[Tensor], first: int, state: int, extra: int = 0, norms: int = 0
) -> Cell:
    """The numbers are where each group of operands starts."""

    def needed(position: int) -> Tensor:
        return present(_optional(node, position), f"input {position}")

    gates = {
        name: Gate(
            weights=[needed(start + i) for start in (first, extra)[: len(inputs)]],
            recurrent=needed(first + 4 + i),
            peephole=None if name == "cell" else _optional(node, first + 8 + min(i, 2)),
            bias=needed(first + 11 + i),
            norm=_optional(node, norms + i) if norms else None,
        )
        for i, name in enumerate(GATES)
        if i or _optional(node, first)
    }
    projection = _optional(node, first + 15)
    bias = _optional(node, first + 16) if projection else None
    return Cell(inputs, gates, projection, bias, needed(state), needed(state + 1), first > 1)


def check_cell(cell: Cell, layout: Layout) -> None:
    x = cell.inputs[0]
    integer = x.type == "INT8"
    for matrix in (cell.gates["output"].weights[0], cell.projection):
        if matrix:
            require_rank(matrix, 2)
    size, output_size = cell.size, cell.output_size

    def check(tensor: Tensor | None, count: int, integer_type: str) -> None:
        if tensor:
            require_type(tensor, integer_type if integer else "FLOAT32")
            require(tensor.size == count, f"{describe(tensor)} should have {count} values")
            if integer_type != "INT32":
                require_real(tensor)

    for source in cell.inputs:
        sequence.check_input(layout, source, "INT8" if integer else "FLOAT32")
        require_real(source)
    for gate in cell.gates.values():
        for source, weights in zip(cell.inputs, gate.weights, strict=True):
            sequence.check_matrix(x, weights, size, source.shape[-1])
        diagonal = len(gate.recurrent.shape) == 1 and size == output_size and not integer
        sequence.check_matrix(x, gate.recurrent, size, *(() if diagonal else (output_size,)))
        check(gate.bias, size, "INT32")
        check(gate.norm, size, "INT16")
        if gate.peephole:
            sequence.check_matrix(cell.memory, gate.peephole, size)
    if cell.projection:
        sequence.check_matrix(x, cell.projection, output_size, size)
    check(cell.projection_bias, output_size, "INT32")
    check(cell.hidden, layout.batch * output_size, "INT8")
    check(cell.memory, layout.batch * size, "INT16")
