"""Elementwise operators of two or more inputs, which broadcast."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from depute.errors import InvokeError
from depute.model import Node, Shape, Tensor
from depute.ops.helpers import integer_functions
from depute.ops.helpers.checks import (
    broadcast,
    require_activation,
    require_numbers,
    require_real,
    require_type,
)
from depute.ops.helpers.quantized import (
    activate,
    centred,
    dequantize,
    finish,
    is_quantized,
    quantize,
    rescale,
    round_half_away,
    scales_of,
)
from depute.ops.registry import operator

_ALSO = dict.fromkeys(["ADD", "SUB", "MUL", "DIV"], ("COMPLEX64",)) | {
    f"STABLEHLO_{name}": ("BOOL",) for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")
}


def _shape(node: Node, a: Tensor, b: Tensor) -> Shape:
    require_activation(node)
    require_numbers(a, b, node.outputs[0], also=_ALSO.get(node.op, ()))
    return broadcast(a, b)


def _only_shifts(node: Node) -> bool:
    """Whether one 16-bit input has the output's scale, and the other one that it shifts to."""
    *scales, output_scale = every = scales_of(node)
    is_asked = node.outputs[0].type == "INT16" and node.options.get("pot_scale_int16", False)
    return is_asked and max(scales) == output_scale and bool((np.frexp(every)[0] == 0.5).all())


@operator("ADD", "SUB", "STABLEHLO_ADD", shape=_shape)
def add(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    combine = np.subtract if node.op == "SUB" else np.add
    if not is_quantized(node.outputs[0]):
        return activate(node, combine(a, b))
    *scales, output_scale = scales_of(node)
    if _only_shifts(node):
        a, b = (
            round_half_away(centred(tensor, values) * (scale / output_scale))
            for tensor, values, scale in zip(node.inputs, (a, b), scales, strict=True)
        )
        return finish(node, combine(a, b))
    # Both go to a common, much finer grid first.
    shift = 15 if a.dtype == np.int16 else 20
    common = 2 * max(scales)
    a, b = (
        rescale(centred(tensor, values) << shift, scale / common)
        for tensor, values, scale in zip(node.inputs, (a, b), scales, strict=True)
    )
    return finish(node, rescale(combine(a, b), common / (2**shift * output_scale)))


@operator("MUL", "STABLEHLO_MULTIPLY", shape=_shape)
def mul(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not is_quantized(node.outputs[0]):
        return activate(node, a * b)
    first, second, output = scales_of(node)
    product = centred(node.inputs[0], a) * centred(node.inputs[1], b)
    return finish(node, rescale(product, first * second / output))


def _prelu_shape(node: Node, x: Tensor, alpha: Tensor) -> Shape:
    require_real(x, node.outputs[0])
    require_real(alpha)
    require_type(alpha, x.type, "INT8" if x.type == "INT16" else x.type)
    return broadcast(x, alpha)


@operator("PRELU", shape=_prelu_shape)
def prelu(node: Node, x: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    if not is_quantized(node.outputs[0]):
        return np.where(x >= 0, x, x * alpha)
    first, second, output = scales_of(node)
    x, alpha = centred(node.inputs[0], x), centred(node.inputs[1], alpha)
    positive, negative = rescale(x, first / output), rescale(x * alpha, first * second / output)
    return finish(node, np.where(x >= 0, positive, negative))


@operator("MAXIMUM", "MINIMUM", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", shape=_shape)
def extreme(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compares stored values, as LiteRT does, and takes the one that it does if either is NaN."""
    first, second = (b, a) if node.op.startswith("STABLEHLO") else (a, b)
    return np.where(first > second if "MAXIMUM" in node.op else first < second, first, second)


def _divisor(b: np.ndarray) -> np.ndarray:
    if b.dtype.kind in "iu" and not b.all():
        raise InvokeError("division by 0")
    return b


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind in "fc" else (a - np.fmod(a, _divisor(b))) // b


def _floor_divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.floor(a.astype(np.float64) / b) if a.dtype.kind == "f" else a // _divisor(b)


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if b.dtype.kind == "i" and (b < 0).any():
        raise InvokeError("an integer's exponent is negative")
    # For an exponent of 0.5 `power` takes the square root, which differs at minus infinity.
    return np.float_power(a, b) if a.dtype.kind == "f" else np.power(a, b)


_ON_REAL_VALUES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "DIV": _divide,
    "FLOOR_DIV": _floor_divide,
    "FLOOR_MOD": lambda a, b: np.mod(a, _divisor(b)),
    "POW": _power,
    "ATAN2": np.arctan2,
    "SQUARED_DIFFERENCE": lambda a, b: np.square(a - b),
}


@operator(*_ON_REAL_VALUES, shape=_shape)
def on_real_values(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if integer_functions.applies(node):
        return integer_functions.evaluate(node, a, b)
    real = _ON_REAL_VALUES[node.op](dequantize(node.inputs[0], a), dequantize(node.inputs[1], b))
    return activate(node, quantize(node.outputs[0], real))


def _sum_shape(node: Node, *inputs: Tensor) -> Shape:
    require_numbers(node.outputs[0], *inputs)
    return broadcast(*inputs)


@operator("ADD_N", shape=_sum_shape)
def add_n(node: Node, *arrays: np.ndarray) -> np.ndarray:
    return quantize(node.outputs[0], reduce(np.add, map(dequantize, node.inputs, arrays)))
