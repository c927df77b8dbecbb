"""Matrix products."""

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers import hybrid
from depute.ops.helpers.checks import (
    FLOATS,
    broadcast_shapes,
    describe,
    require,
    require_rank,
    require_real,
    require_type,
)
from depute.ops.helpers.quantized import centred, is_quantized
from depute.ops.helpers.weighted import check_layer, check_weights, factors, layer_output
from depute.ops.registry import operator


def _shape(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Shape:
    require_rank(weights, 2)
    check_layer(node, x, weights, bias, axis=0)
    require(node.options["weights_format"] == "DEFAULT", "shuffled weights are not supported")
    require(not node.options.get("quant_spec"), "a quant_spec is not supported")
    (channels, depth), keep = weights.shape, node.options["keep_num_dims"]
    fits = x.shape[-1:] == (depth,) if keep else x.size % depth == 0
    require(fits, f"its weights, {describe(weights)}, do not fit its input, {describe(x)}")
    return (*x.shape[:-1], channels) if keep else (x.size // depth, channels)


def _cost(node: Node) -> int:
    return node.outputs[0].size * node.inputs[1].shape[1]


@operator("FULLY_CONNECTED", shape=_shape, cost=_cost)
def fully_connected(
    node: Node, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None
) -> np.ndarray:
    x, w = factors(node, node.inputs[0], node.inputs[1], x, w)
    return layer_output(node, node.inputs[0], node.inputs[1], x.reshape(-1, w.shape[1]) @ w.T, bias)


def matrix_sizes(node: Node) -> tuple[int, int, int]:
    """(rows, depth, columns) of a BATCH_MATMUL."""
    (a, b), options = node.inputs, node.options
    rows, depth = a.shape[-2:][:: -1 if options["adj_x"] else 1]
    other, columns = b.shape[-2:][:: -1 if options["adj_y"] else 1]
    require(depth == other, f"{describe(a)} and {describe(b)} do not multiply")
    return rows, depth, columns


def _batch_shape(node: Node, a: Tensor, b: Tensor) -> Shape:
    output = node.outputs[0]
    require(min(len(a.shape), len(b.shape)) >= 2, "its inputs must have rank 2 or more")
    require_real(a)
    check_weights(a, b, len(b.shape) - 1 - node.options["adj_y"])
    if a.type in FLOATS:
        require_type(output, *FLOATS)
    elif output.type != "INT32":
        require_real(a, output)
    rows, _, columns = matrix_sizes(node)
    return (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns)


@operator("BATCH_MATMUL", shape=_batch_shape, cost=lambda n: n.outputs[0].size * matrix_sizes(n)[1])
def batch_matmul(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    (left, right), output = node.inputs, node.outputs[0]
    if is_quantized(left):
        a, b = centred(left, a).astype(np.float64), centred(right, b).astype(np.float64)
    a = a.swapaxes(-1, -2) if node.options["adj_x"] else a
    if hybrid.is_hybrid(left, right) and a.size:
        a = hybrid.rounded(a, a.shape[-1], hybrid.is_asymmetric(node, left, right))
        b = hybrid.real_weights(right, b)
    sums = a @ (b.swapaxes(-1, -2) if node.options["adj_y"] else b)
    if output.type == "INT32":
        return sums.astype(np.int64)  # so that it wraps
    return layer_output(node, left, right, sums, None)
