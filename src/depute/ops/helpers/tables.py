"""LiteRT's 16-bit functions, which interpolate between a few hundred points.

A table has the stored output for each stored input, from the lowest.
"""

import math
from collections.abc import Callable

import numpy as np

from depute.model import Node
from depute.ops.helpers.quantized import (
    is_quantized,
    is_unit_interval,
    round_half_away,
    scale_of,
    zero_of,
)

Function = Callable[[np.ndarray], np.ndarray]

_ENDS = np.array([-(2**15), 2**15 - 1])
# LiteRT's 256 points of the logistic function are the nearest integers, but these are one more.
_RAISED = """4 8 12 14 15 16 17 19 20 21 22 25 27 28 29 30 31 33 34 35 37 39 40 41 43 44 45 46 49 50
54 62 63 64 66 82 86 93 100 103 112 116 135 255"""


def is_tabulated(node: Node) -> bool:
    x = node.inputs[0]
    if x.type != "INT16" or not is_quantized(x):
        return False
    if node.op in ("LOGISTIC", "TANH"):
        return is_unit_interval(node.outputs[0]) and not zero_of(x)
    return node.op in ("EXP", "LOG", "RSQRT", "GELU")


def table(node: Node, function: Function) -> np.ndarray:
    if node.op in ("LOGISTIC", "TANH"):
        return _squashing(node.op, scale_of(node.inputs[0]))
    with np.errstate(all="ignore"):
        inputs, outputs = (
            np.float32(scale_of(tensor)) * (_ENDS - zero_of(tensor)).astype(np.float32)
            for tensor in (node.inputs[0], node.outputs[0])
        )

    def sample(x: np.ndarray) -> np.ndarray:
        # C's exp and log give the nearest float, and NumPy's in float32 may not.
        values = function(x.astype(np.float64) if node.op in ("EXP", "LOG") else x)
        if node.op in ("LOG", "RSQRT"):
            values = np.where(x > 0, values, outputs[int(node.op == "RSQRT")])
        return values.astype(np.float32)

    return interpolated(sample, inputs, outputs)


def interpolated(function: Function, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """From 513 points. The arrays have the real ends of each range, in the precision to work in."""
    (first, last), (least, most), real = inputs, outputs, inputs.dtype.type

    def steps(x: np.ndarray) -> np.ndarray:
        return function(x) * (real(2**16) / (most - least))

    with np.errstate(all="ignore"):
        step = (last - first) / real(512)
        points = first + np.arange(513, dtype=real) * step
        values, middles = steps(points), round_half_away(steps(points[:-1] + step / real(2)))
        ends = round_half_away(values[:-1]).astype(real)
        # Each point moves by half the error at the middle of the stretch that follows it.
        moved = ends - round_half_away((round_half_away((values[1:] + ends) / 2) - middles) / 2)
        moved = np.append(moved, round_half_away(steps(inputs[1:])))
    held = np.nan_to_num(moved, nan=2**15).clip(*_ENDS).astype(np.int64)
    between = (np.diff(held)[:, None] * np.arange(128) + 64) >> 7
    return (held[:-1, None] + between).ravel().astype(np.int16)


def _squashing(op: str, scale: float) -> np.ndarray:
    """tanh(x) is 2 * logistic(2 * x) - 1, so both use the same points, 1 / 24 apart."""
    points = np.rint(2**16 / (1 + np.exp(np.arange(256) / -24))).astype(np.int64)
    points[[*map(int, _RAISED.split())]] += 1
    # Inputs are brought to units of 1 / (3 * 4096), by a multiplier of 15 bits.
    ratio = min(scale * 3 * 4096, 2**20)
    shift = min(max(math.floor(math.log2(32767 / ratio)), 0), 31)
    x = (np.arange(-(2**15), 2**15) * int(ratio * 2**shift) + (1 << shift >> 1)) >> shift
    bits = 8 if op == "TANH" else 9
    whole, part = np.divmod(np.abs(x), 2**bits)
    index = np.minimum(whole, 254)
    value = (points[index] << bits) + part * np.diff(points)[index]
    if op == "TANH":
        size = (np.where(whole < 255, value, 0xFFFF << 8) - 2**23 + 2**7) >> 8
        return np.where(x < 0, -size, size).astype(np.int16)
    size = (np.where(whole < 255, value, 0x7FFF << 10) + 2**9) >> 10
    return np.where(x < 0, 2**15 - size, size).astype(np.int16)
