"""LiteRT's 16-bit EXP, LOG, RSQRT and GELU, which interpolate between 513 points."""

from collections.abc import Callable

import numpy as np

from depute.model import Node
from depute.ops.quantized import is_quantized, round_half_away, scale_of, zero_of

_F = np.float32


def is_tabulated(node: Node) -> bool:
    x = node.inputs[0]
    return node.op in ("EXP", "LOG", "RSQRT", "GELU") and x.type == "INT16" and is_quantized(x)


def table(node: Node, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The stored output for each stored input, from the lowest."""
    with np.errstate(all="ignore"):
        (first, last), (least, most) = (
            _F(scale_of(tensor)) * (np.array([-(2**15), 2**15 - 1], _F) - _F(zero_of(tensor)))
            for tensor in (node.inputs[0], node.outputs[0])
        )
        points = first + np.arange(1025, dtype=_F) * ((last - first) / _F(1024))
        values = function(points)
        if node.op in ("LOG", "RSQRT"):
            values = np.where(points > 0, values, least if node.op == "LOG" else most)
        values = values * (_F(2**16) / (most - least))
        ends, middles = round_half_away(values[::2]), round_half_away(values[1::2])
        # Each point moves by half the error at the middle of the stretch that follows it.
        ends[:-1] -= round_half_away(
            (round_half_away((values[2::2] + ends[:-1]) / 2) - middles) / 2
        )
    ends = np.nan_to_num(ends, nan=2**15).clip(-(2**15), 2**15 - 1).astype(np.int64)
    between = (np.diff(ends)[:, None] * np.arange(128) + 64) >> 7
    return (ends[:-1, None] + between).ravel().astype(np.int16)
