"""Translates nodes into NNAPI's operations."""

from collections.abc import Collection, Sequence

from depute.delegates.nnapi.builder import RULES, Builder, Dialect
from depute.delegates.nnapi.graph import Graph, Operand, Operation
from depute.delegates.nnapi.rules import (  # noqa: F401  (importing a family registers it)
    elementwise,
    images,
    layers,
    movement,
    reductions,
)
from depute.errors import PrepareError
from depute.model import Node, Tensor
from depute.ops.helpers.checks import require, require_quantization


def refusal(node: Node, dialect: Dialect) -> str | None:
    try:
        _operations(node, dialect, {})
    except PrepareError as error:
        return f"{node.op}: {error}"
    return None


def translate(nodes: Sequence[Node], wanted: Collection[Tensor], dialect: Dialect) -> Graph:
    """What nothing reads is an output too, since drivers may reject a result that goes nowhere."""
    operands: dict[Tensor, Operand] = {}
    operations = [each for node in nodes for each in _operations(node, dialect, operands)]
    read = dict.fromkeys(x for operation in operations for x in operation.inputs)
    made = dict.fromkeys(operation.output for operation in operations)
    tensors = {operand: tensor for tensor, operand in operands.items()}
    kept = {operands[tensor]: tensor for tensor in wanted}
    return Graph(
        operations,
        inputs={x: tensors[x] for x in read if x.data is None and x not in made},
        outputs={x: kept.get(x) for x in made if x in kept or x not in read},
    )


def _operations(node: Node, dialect: Dialect, operands: dict[Tensor, Operand]) -> list[Operation]:
    require(node.kind in RULES, "it has no translation to NNAPI")
    require(any(tensor.data is None for tensor in node.inputs), "all its inputs are constants")
    for tensor in (*node.inputs, *node.outputs):
        if tensor.type in ("INT8", "UINT8") and node.op != "CAST":  # plain integers wrap around
            require_quantization(tensor, per_channel=True)
    builder = Builder(node, dialect, operands)
    results = RULES[node.kind](builder, node)
    results = results if isinstance(results, list) else [results]
    for tensor, result in zip(node.outputs, results, strict=True):
        # The copy out of NNAPI widens indices. No rule reads int64, so that is their only use.
        if node.op not in reductions.ARG_EXTREMES:
            same = result.grid == builder.grid(tensor)
            require(same, "its output's scale or zero point differs from its input's")
        shape = tensor.shape or (1,)
        is_new = any(result is operation.output for operation in builder.operations)
        if result.shape != shape or not is_new:
            result = builder.emit("RESHAPE", result, shape, shape=shape)
        operands[tensor] = result
    return builder.operations
