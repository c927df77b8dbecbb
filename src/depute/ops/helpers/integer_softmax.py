"""SOFTMAX and LOG_SOFTMAX in LiteRT's integer arithmetic, along the last axis."""

from functools import cache

import numpy as np

from depute.model import Node
from depute.ops.helpers import gemmlowp
from depute.ops.helpers.quantized import (
    fixed_point,
    is_quantized,
    is_unit_interval,
    multiply,
    rescale,
    scale_of,
    zero_of,
)
from depute.ops.helpers.tables import interpolated

# LiteRT's reference kernel rounds each 8-bit term to 19 bits. In a longer row that may add up to
# over half a step, so there the real function is used, as by LiteRT's optimized kernel.
LONGEST_ROW_OF_BYTES = 2048

_UNIT = np.array([-(2**15), 2**15 - 1]) * (2 / 65535)


def applies(node: Node) -> bool:
    """Whether the node has the grids that LiteRT's integer kernels are written for."""
    x, output = node.inputs[0], node.outputs[0]
    if not is_quantized(x) or x.type != output.type or not 2**-26 < _slope(node) < 16:
        return False
    if x.type == "INT16":
        return node.op == "SOFTMAX" and is_unit_interval(output)
    limits = np.iinfo(x.dtype)
    steps, zero = (256, limits.min) if node.op == "SOFTMAX" else (16, limits.max)
    is_usual = abs(scale_of(output) * steps - 1) <= 1e-3 and zero_of(output) == zero
    return is_usual and x.shape[-1] <= LONGEST_ROW_OF_BYTES


def evaluate(node: Node, x: np.ndarray) -> np.ndarray:
    distances = x.max(-1, keepdims=True).astype(np.int64) - x
    return (_in_16_bits if x.dtype == np.int16 else _in_8_bits)(node, distances)


def power_table(node: Node) -> np.ndarray:
    """In 16 bits, exp of each distance below a row's peak. It falls no lower than exp(-10)."""
    ratio = _slope(node) / (10 / 65535)
    return _exponentials()[np.maximum(rescale(-np.arange(2**16), ratio) + 65535, 0)]


@cache
def reciprocal_table() -> np.ndarray:
    """In 16 bits, 1 / x from 1 to 2."""
    return interpolated(lambda x: 1 / (1 + x), np.array([0.0, 1.0]), _UNIT)


@cache
def _exponentials() -> np.ndarray:
    return interpolated(np.exp, np.array([-10.0, 0.0]), _UNIT)


def _slope(node: Node) -> float:
    return scale_of(node.inputs[0]) * node.options.get("beta", 1.0)


def _in_16_bits(node: Node, distances: np.ndarray) -> np.ndarray:
    powers = power_table(node)[distances].astype(np.int64)
    total = powers.sum(-1, keepdims=True)
    length = gemmlowp.bit_length(total)
    leading = gemmlowp.shifted(total << 18 >> length, 1)
    share = reciprocal_table()[np.minimum(leading - 2**16, 2**16 - 1)]
    return gemmlowp.saturated(gemmlowp.shifted(powers * share >> length - 2, 1))


def _in_8_bits(node: Node, distances: np.ndarray) -> np.ndarray:
    """Exponents have 5 integer bits, and the sum of their powers has 12."""
    limits, each = np.iinfo(node.outputs[0].dtype), np.arange(256)
    multiplier, shift = fixed_point(_slope(node) * 2**26)
    counts = each <= 31 << 26 >> shift
    exponents = np.where(counts, multiply(-each, multiplier, shift), -(2**31))
    powers = np.where(counts, gemmlowp.exp(exponents, 5, 32), 0)
    total = gemmlowp.shifted(powers, 12)[distances].sum(-1, keepdims=True)
    if node.op == "LOG_SOFTMAX":
        steps = gemmlowp.shifted(exponents[distances] - gemmlowp.log(total, 12), 22)
        return np.maximum(steps + limits.max, limits.min)
    multiplier, shift = gemmlowp.reciprocal(total)
    return np.minimum(multiply(powers[distances], multiplier, shift - 4) + limits.min, limits.max)
