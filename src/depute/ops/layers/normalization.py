"""Operators that scale each row, along the last axis, by something about the whole row."""

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers import gemmlowp, integer_softmax
from depute.ops.helpers.checks import FLOATS, require, require_real, require_type
from depute.ops.helpers.quantized import (
    activation_of,
    centred,
    dequantize,
    finish,
    multiply,
    quantize,
    scale_of,
)
from depute.ops.registry import operator

L2_EPSILON = 1e-6


def _shape(node: Node, x: Tensor) -> Shape:
    require_real(x)
    require_real(node.outputs[0])
    require(len(x.shape) > 0, "its input is a scalar")
    require(activation_of(node) == "NONE", "a fused activation is not supported")
    return x.shape


@operator("SOFTMAX", "LOG_SOFTMAX", shape=_shape)
def softmax(node: Node, x: np.ndarray) -> np.ndarray:
    if integer_softmax.applies(node):
        return integer_softmax.evaluate(node, x)
    x = dequantize(node.inputs[0], x)
    x = x - x.max(-1, keepdims=True)
    powers = np.exp(x * node.options.get("beta", 1))
    total = powers.sum(-1, keepdims=True)
    return quantize(node.outputs[0], powers / total if node.op == "SOFTMAX" else x - np.log(total))


@operator("L2_NORMALIZATION", shape=_shape)
def l2(node: Node, x: np.ndarray) -> np.ndarray:
    if x.itemsize == 1 and scale_of(node.outputs[0]) == 1 / 128:
        x = centred(node.inputs[0], x)
        multiplier, shift = gemmlowp.inverse_square_root(np.square(x).sum(-1, keepdims=True))
        if node.inputs[0].type == "UINT8":  # LiteRT's two kernels round at different places
            return finish(node, multiply(x << 7, multiplier, shift))
        return finish(node, multiply(x, multiplier, shift + 7))
    x = dequantize(node.inputs[0], x)
    length = np.sqrt(np.square(x).sum(-1, keepdims=True))
    return quantize(node.outputs[0], x / np.maximum(length, L2_EPSILON))


def _local_shape(node: Node, x: Tensor) -> Shape:
    require_type(x, *FLOATS)
    require_real(x, node.outputs[0])
    require(node.options["radius"] >= 0, "its radius is negative")
    return _shape(node, x)


@operator("LOCAL_RESPONSE_NORMALIZATION", shape=_local_shape)
def local_response(node: Node, x: np.ndarray) -> np.ndarray:
    options, squares = node.options, np.square(x)
    sums = squares.copy()
    for distance in range(1, min(options["radius"] + 1, x.shape[-1])):
        sums[..., distance:] += squares[..., :-distance]
        sums[..., :-distance] += squares[..., distance:]
    return x * (options["bias"] + options["alpha"] * sums) ** -options["beta"]
