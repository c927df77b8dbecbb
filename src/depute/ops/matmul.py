"""Matrix products."""

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.checks import describe, require, require_rank
from depute.ops.registry import operator
from depute.ops.weighted import check_layer, factor, layer_output


def _shape(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Shape:
    require_rank(weights, 2)
    check_layer(node, x, weights, bias, axis=0)
    require(node.options["weights_format"] == "DEFAULT", "shuffled weights are not supported")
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
    rows = factor(node.inputs[0], x).reshape(-1, w.shape[1])
    sums = rows @ factor(node.inputs[1], w).T
    return layer_output(node, node.inputs[0], node.inputs[1], sums, bias)
