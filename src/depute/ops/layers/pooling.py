"""Pools. They work on stored values, as LiteRT's do, and padding does not count."""

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import (
    FLOATS,
    require_activation,
    require_rank,
    require_real,
    require_type,
)
from depute.ops.helpers.quantized import activate, is_quantized, round_half_away
from depute.ops.helpers.window import Windows, taps, windows
from depute.ops.registry import operator


def pool_windows(node: Node) -> Windows:
    options = node.options
    return windows(options, node.inputs[0].shape, options["filter_height"], options["filter_width"])


def _shape(node: Node, x: Tensor) -> Shape:
    require_rank(x, 4)
    require_real(x, node.outputs[0])
    require_activation(node)
    if node.op == "L2_POOL_2D":
        require_type(x, *FLOATS)
    rows, columns = pool_windows(node)
    return x.shape[0], rows.outputs, columns.outputs, x.shape[3]


@operator("MAX_POOL_2D", shape=_shape)
def max_pool(node: Node, x: np.ndarray) -> np.ndarray:
    """It passes over NaN."""
    least = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    greatest = np.full(node.outputs[0].shape, least, x.dtype)
    for _, source, target in taps(pool_windows(node), x.shape):
        np.fmax(greatest[target], x[source], out=greatest[target])
    return activate(node, greatest)


def _averages(node: Node, x: np.ndarray) -> np.ndarray:
    sums = np.zeros(node.outputs[0].shape, x.dtype if x.dtype.kind == "f" else np.float64)
    counts = np.zeros_like(sums[:1, :, :, :1])
    for _, source, target in taps(pool_windows(node), x.shape):
        sums[target] += x[source]
        counts[target] += 1
    return sums / counts


@operator("AVERAGE_POOL_2D", shape=_shape)
def average_pool(node: Node, x: np.ndarray) -> np.ndarray:
    averages = _averages(node, x)
    return activate(node, round_half_away(averages) if is_quantized(node.inputs[0]) else averages)


@operator("L2_POOL_2D", shape=_shape)
def l2_pool(node: Node, x: np.ndarray) -> np.ndarray:
    return activate(node, np.sqrt(_averages(node, np.square(x))))
