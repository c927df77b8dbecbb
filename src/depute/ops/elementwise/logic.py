"""Comparisons, operators on truth values and bits, and choosing between two tensors."""

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import (
    INTEGERS,
    NUMBERS,
    broadcast,
    broadcast_shapes,
    describe,
    require,
    require_numbers,
    require_same_type,
    require_type,
)
from depute.ops.helpers.quantized import centred, is_quantized, rescale, scale_of
from depute.ops.registry import operator

COMPARISONS = {
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
}
_BITWISE = {
    "LOGICAL_AND": np.bitwise_and,
    "LOGICAL_OR": np.bitwise_or,
    "LOGICAL_NOT": np.invert,
    "STABLEHLO_AND": np.bitwise_and,
    "BITWISE_XOR": np.bitwise_xor,
}


def _comparison_shape(node: Node, a: Tensor, b: Tensor) -> Shape:
    require_numbers(a, b, also=("BOOL", "STRING"))
    require_type(node.outputs[0], "BOOL")
    return broadcast(a, b)


def compares_rescaled(node: Node) -> bool:
    """LiteRT compares real values to 8 fractional bits, but orders 16-bit ones as stored."""
    x = node.inputs[0]
    return is_quantized(x) and (x.type != "INT16" or node.op in ("EQUAL", "NOT_EQUAL"))


@operator(*COMPARISONS, shape=_comparison_shape)
def compare(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if compares_rescaled(node):
        pairs = zip(node.inputs, (a, b), strict=True)
        a, b = (rescale(centred(tensor, x) << 8, scale_of(tensor)) for tensor, x in pairs)
    return COMPARISONS[node.op](a, b)


def _bits_shape(node: Node, a: Tensor, b: Tensor | None = None) -> Shape:
    require((b is None) == (node.op == "LOGICAL_NOT"), "it has the wrong number of inputs")
    require_type(
        a, *(["BOOL"] if "LOGICAL" in node.op else INTEGERS), *["BOOL"] * ("AND" in node.op)
    )
    require_same_type(a, b or a, node.outputs[0])
    return broadcast(*node.inputs)


@operator(*_BITWISE, shape=_bits_shape)
def bitwise(node: Node, *operands: np.ndarray | None) -> np.ndarray:
    return _BITWISE[node.op](*(x for x in operands if x is not None))


@operator("RIGHT_SHIFT", "STABLEHLO_SHIFT_LEFT", shape=_bits_shape)
def shift(node: Node, x: np.ndarray, count: np.ndarray) -> np.ndarray:
    return x >> count.clip(0, x.itemsize * 8 - 1) if node.op == "RIGHT_SHIFT" else x << count


def condition_shape(node: Node) -> Shape:
    """SELECT's condition may be a vector along the first axis."""
    condition, x, _ = node.inputs
    if node.op == "SELECT" and len(condition.shape) == 1 and len(x.shape) > 1:
        return condition.shape + (1,) * (len(x.shape) - 1)
    return condition.shape


def _select_shape(node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Shape:
    require_type(condition, "BOOL")
    require_same_type(a, b, node.outputs[0])
    return broadcast_shapes(condition_shape(node), a.shape, b.shape)


@operator("SELECT", "SELECT_V2", shape=_select_shape)
def select(node: Node, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(condition.reshape(condition_shape(node)), a, b)


def _bucket_shape(node: Node, x: Tensor) -> Shape:
    require_type(x, *NUMBERS)
    require_type(node.outputs[0], "INT32")
    boundaries = list(node.options["boundaries"])
    require(boundaries == sorted(boundaries), f"the boundaries for {describe(x)} are not sorted")
    return x.shape


@operator("BUCKETIZE", shape=_bucket_shape)
def bucketize(node: Node, x: np.ndarray) -> np.ndarray:
    return np.searchsorted(node.options["boundaries"], x, side="right")
