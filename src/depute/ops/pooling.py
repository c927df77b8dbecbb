"""Pools. They work on stored values, as LiteRT's do, and padding does not count."""

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.checks import require_activation, require_rank, require_real
from depute.ops.quantized import activate, is_quantized, round_half_away
from depute.ops.registry import operator
from depute.ops.window import Windows, taps, windows


def pool_windows(node: Node) -> Windows:
    options = node.options
    return windows(options, node.inputs[0].shape, options["filter_height"], options["filter_width"])


def _shape(node: Node, x: Tensor) -> Shape:
    require_rank(x, 4)
    require_real(x, node.outputs[0])
    require_activation(node)
    rows, columns = pool_windows(node)
    return x.shape[0], rows.outputs, columns.outputs, x.shape[3]


@operator("MAX_POOL_2D", shape=_shape)
def max_pool(node: Node, x: np.ndarray) -> np.ndarray:
    least = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    greatest = np.full(node.outputs[0].shape, least, x.dtype)
    for _, _, source, target in taps(pool_windows(node), x.shape):
        np.maximum(greatest[target], x[source], out=greatest[target])
    return activate(node, greatest)


@operator("AVERAGE_POOL_2D", shape=_shape)
def average_pool(node: Node, x: np.ndarray) -> np.ndarray:
    quantized = is_quantized(node.inputs[0])
    sums = np.zeros(node.outputs[0].shape, np.float64 if quantized else np.float32)
    counts = np.zeros_like(sums[:1, :, :, :1])
    for _, _, source, target in taps(pool_windows(node), x.shape):
        sums[target] += x[source]
        counts[target] += 1
    return activate(node, round_half_away(sums / counts) if quantized else sums / counts)
