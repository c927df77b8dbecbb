"""The elementwise operators that LiteRT has integer arithmetic of their own for.

Each kernel takes steps from its inputs' zero points, and gives steps from the output's.
"""

from collections.abc import Callable

import numpy as np

from depute.model import Node
from depute.ops.helpers import gemmlowp
from depute.ops.helpers.checks import QUANTIZED
from depute.ops.helpers.gemmlowp import saturated, shifted, times
from depute.ops.helpers.quantized import (
    centred,
    finish,
    fixed_point,
    is_quantized,
    multiply,
    narrow_fixed_point,
    rescale,
    scales_of,
)

_BEYOND_ANY_RANGE = 2**17


def _absolute(node: Node, x: np.ndarray) -> np.ndarray:
    scale, output = scales_of(node)
    return rescale(np.abs(x), scale / output)


def _square_root(node: Node, x: np.ndarray) -> np.ndarray:
    """It rounds down."""
    scale, output = np.array(scales_of(node), np.float32)
    return np.floor(np.sqrt(np.maximum(x, 0).astype(np.float32) * scale) / output)


def _inverse_square_root(node: Node, x: np.ndarray) -> np.ndarray:
    scale, output = scales_of(node)
    multiplier, shift = gemmlowp.inverse_square_root(np.arange(256))
    roots = multiply(np.ones(256), multiplier, shift + 20)
    steps = rescale(roots, 2**-20 / (scale**0.5 * output))
    return np.where(x > 0, steps[x], np.where(x == 0, _BEYOND_ANY_RANGE, 0))


def _hard_swish(node: Node, x: np.ndarray) -> np.ndarray:
    """x times a gate from 0 to 1, both in 16 bits."""
    (scale, output), fine = scales_of(node), x << 7
    multiplier, shift = narrow_fixed_point(scale * 256 / 3)
    gate = times(saturated(fine << np.maximum(shift - 1, 0)), multiplier)
    gate = saturated(gate << 1) if shift > 0 else shifted(gate, -int(shift))
    multiplier, shift = narrow_fixed_point(scale / 128 / output)
    product = ((gate + 2**15) >> 1) * times(fine, multiplier)
    steps = np.sign(product) * (np.abs(product) >> 15)
    return steps << shift if shift > 0 else shifted(steps, -int(shift))


def _squared_difference(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    first, second, output = scales_of(node)
    common = 2 * max(first, second)
    difference = rescale(a << 7, first / common) - rescale(b << 7, second / common)
    return rescale(difference**2, common**2 / (2**14 * output))


def _divide(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    first, second, output = scales_of(node)
    a = np.where(b < 0, -a, a)
    inverse, exponent = gemmlowp.reciprocal(np.maximum(np.abs(b), 1))
    headroom = 31 - gemmlowp.bit_length(np.maximum(a, ~a))
    multiplier, shift = fixed_point(first / (second * output))
    shift = np.maximum(shift + exponent - headroom, -32)
    quotient = multiply(times(a << headroom, inverse, 32), multiplier, shift)
    return np.where(b == 0, np.sign(a) * _BEYOND_ANY_RANGE, quotient)


_KERNELS: dict[str, tuple[Callable[..., np.ndarray], tuple[str, ...]]] = {
    "ABS": (_absolute, QUANTIZED),
    "SQRT": (_square_root, QUANTIZED),
    "DIV": (_divide, QUANTIZED),
    "HARD_SWISH": (_hard_swish, ("INT8", "UINT8")),
    "RSQRT": (_inverse_square_root, ("INT8",)),
    "SQUARED_DIFFERENCE": (_squared_difference, ("INT8",)),
}


def applies(node: Node) -> bool:
    output = node.outputs[0]
    return is_quantized(output) and node.op in _KERNELS and output.type in _KERNELS[node.op][1]


def evaluate(node: Node, *arrays: np.ndarray) -> np.ndarray:
    return finish(node, _KERNELS[node.op][0](node, *map(centred, node.inputs, arrays)))
