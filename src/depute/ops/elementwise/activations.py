"""Elementwise functions of one input."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers import integer_functions
from depute.ops.helpers.checks import require_numbers, require_real
from depute.ops.helpers.quantized import (
    BOUNDS,
    centred,
    dequantize,
    finish,
    is_quantized,
    quantize,
    rescale,
    scale_ratio,
    stored_range,
    zero_of,
)
from depute.ops.helpers.tables import is_tabulated, table
from depute.ops.registry import operator


def logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ABS": np.abs,
    "CEIL": np.ceil,
    "COS": np.cos,
    "ELU": lambda x: np.where(x < 0, np.expm1(x), x),
    "EXP": np.exp,
    "FLOOR": np.floor,
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LOG": np.log,
    "LOGISTIC": logistic,
    "NEG": np.negative,
    "ROUND": np.rint,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SIGN": np.sign,
    "SIN": np.sin,
    "SQRT": np.sqrt,
    "SQUARE": np.square,
    "TANH": np.tanh,
}
CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")


def _shape(node: Node, x: Tensor) -> Shape:
    takes_integers = node.op in ("ABS", "NEG", "SIGN", "SQUARE")
    (require_numbers if takes_integers else require_real)(x, node.outputs[0])
    return x.shape


def _gelu(x: np.ndarray, approximate: bool) -> np.ndarray:
    if approximate:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * np.asarray(np.frompyfunc(math.erfc, 1, 1)(x / -math.sqrt(2)), x.dtype)


def function_of(node: Node) -> Callable[[np.ndarray], np.ndarray]:
    return FUNCTIONS.get(node.op) or partial(_gelu, approximate=node.options["approximate"])


@operator(*FUNCTIONS, "GELU", shape=_shape)
def function(node: Node, x: np.ndarray) -> np.ndarray:
    if integer_functions.applies(node):
        return integer_functions.evaluate(node, x)
    if is_tabulated(node):
        return table(node, function_of(node))[x.astype(np.int32) + 2**15]
    real = dequantize(node.inputs[0], x)
    if node.op == "LOG" and is_quantized(node.inputs[0]):
        real = np.maximum(real, 0)
    return quantize(node.outputs[0], function_of(node)(real))


@operator(*CLAMPS, shape=_shape)
def clamp(node: Node, x: np.ndarray) -> np.ndarray:
    output = node.outputs[0]
    if not is_quantized(output):
        return np.clip(x, *BOUNDS[node.op])
    steps = rescale(centred(node.inputs[0], x), scale_ratio(node))
    return np.clip(steps + zero_of(output), *stored_range(output, node.op))


@operator("LEAKY_RELU", shape=_shape)
def leaky_relu(node: Node, x: np.ndarray) -> np.ndarray:
    alpha = node.options["alpha"]
    if not is_quantized(node.outputs[0]):
        return np.where(x > 0, x, x * alpha)
    x = centred(node.inputs[0], x)
    return finish(
        node, np.where(x >= 0, rescale(x, scale_ratio(node)), rescale(x, scale_ratio(node, alpha)))
    )
