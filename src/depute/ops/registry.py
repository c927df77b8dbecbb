"""The table of operators, and the questions that the runtime asks of one."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from depute.errors import PrepareError
from depute.model import Node, Shape
from depute.ops.checks import check_tensor, require

ShapeRule = Callable[..., Shape | list[Shape]]
Kernel = TypeVar("Kernel", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    shape: ShapeRule
    kernel: Callable[..., Any]
    cost: Callable[[Node], int] | None
    reads_values: bool


OPERATORS: dict[str, Operator] = {}


def operator(
    *kinds: str,
    shape: ShapeRule,
    cost: Callable[[Node], int] | None = None,
    reads_values: bool = True,
) -> Callable[[Kernel], Kernel]:
    """Registers a kernel, called as `kernel(node, *arrays)`, with `shape(node, *tensors)`.

    The rule's parameters say which operands there are; optional ones default to None. It rejects
    whatever a kernel could not run, so that no kernel, in NumPy or native code, checks again.
    """

    def register(kernel: Kernel) -> Kernel:
        OPERATORS.update(dict.fromkeys(kinds, Operator(shape, kernel, cost, reads_values)))
        return kernel

    return register


def why_unknown(node: Node) -> str | None:
    if node.kind in OPERATORS:
        return None
    if node.custom_options is None:
        return "this operator is not supported"
    if node.op == "edgetpu-custom-op":
        return (
            "the model is compiled for a Coral Edge TPU and runs only there; "
            "use the .tflite file that was given to the Edge TPU compiler"
        )
    if node.op.startswith("Flex"):
        return (
            "this is a TensorFlow (Flex) operator, which needs TensorFlow itself; "
            "convert the model with builtin operators only"
        )
    return "this custom operator is unknown"


def infer_shapes(node: Node) -> list[Shape]:
    """The shapes of a node's outputs. Raises `PrepareError` if the node cannot run."""
    if reason := why_unknown(node):
        raise PrepareError(reason)
    rule = OPERATORS[node.kind].shape
    require(len(node.outputs) > 0, "it has no output")
    for tensor in (*node.inputs, *node.outputs):
        check_tensor(tensor)
    _check_operands(rule, node)
    found = rule(node, *node.operands)
    shapes = found if isinstance(found, list) else [found]
    require(
        len(shapes) == len(node.outputs), f"it has {len(node.outputs)} outputs, not {len(shapes)}"
    )
    return [tuple(map(int, shape)) for shape in shapes]


def is_constant(node: Node) -> bool:
    """Whether the outputs are known before the model runs."""
    return not OPERATORS[node.kind].reads_values or all(t.data is not None for t in node.inputs)


def evaluate(node: Node, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """Runs a node on an array for each of `node.inputs`. A result may be a view on one."""
    if not any(tensor.size for tensor in node.outputs):
        return [np.zeros(tensor.shape, tensor.dtype) for tensor in node.outputs]
    given = iter(inputs)
    operands = [None if tensor is None else next(given) for tensor in node.operands]
    with np.errstate(all="ignore"):
        found = OPERATORS[node.kind].kernel(node, *operands)
        results = found if isinstance(found, list) else [found]
        return [
            np.asarray(result).astype(tensor.dtype, copy=False).reshape(tensor.shape)
            for result, tensor in zip(results, node.outputs, strict=True)
        ]


def cost(node: Node) -> int:
    """Multiply-adds. An operator with none counts one for each element of its largest tensor."""
    known = OPERATORS.get(node.kind)
    if known and known.cost:
        return known.cost(node)
    return max((tensor.size for tensor in (*node.inputs[:1], *node.outputs)), default=0)


def _check_operands(rule: ShapeRule, node: Node) -> None:
    parameters = list(inspect.signature(rule).parameters.values())[1:]
    operands = node.operands
    if parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL:
        require(bool(operands) and not node.omitted, "an input is missing")
        return
    require(len(operands) <= len(parameters), f"it takes at most {len(parameters)} inputs")
    for position, parameter in enumerate(parameters):
        given = node.operand(position) is not None
        require(given or parameter.default is None, f"its input {position} is missing")
