"""Operators that change how values are stored."""

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.checks import QUANTIZED, REAL, require_quantization, require_same_type, require_type
from depute.ops.quantized import (
    centred,
    dequantize,
    finish,
    is_quantized,
    quantize,
    rescale,
    scale_of,
)
from depute.ops.registry import operator


def _quantize_shape(node: Node, x: Tensor) -> Shape:
    output = node.outputs[0]
    require_type(x, *REAL)
    require_type(output, *QUANTIZED)
    require_quantization(output)
    if x.type in QUANTIZED:
        require_quantization(x)
    return x.shape


@operator("QUANTIZE", shape=_quantize_shape)
def quantize_op(node: Node, x: np.ndarray) -> np.ndarray:
    source, output = node.inputs[0], node.outputs[0]
    if not is_quantized(source):
        return quantize(output, x)
    return finish(node, rescale(centred(source, x), scale_of(source) / scale_of(output)))


def _dequantize_shape(node: Node, x: Tensor) -> Shape:
    require_type(x, "FLOAT16", *QUANTIZED)
    require_type(node.outputs[0], "FLOAT32")
    if x.type in QUANTIZED:
        require_quantization(x, per_channel=x.data is not None)
    return x.shape


@operator("DEQUANTIZE", shape=_dequantize_shape)
def dequantize_op(node: Node, x: np.ndarray) -> np.ndarray:
    return dequantize(node.inputs[0], x)


@operator("CAST", shape=lambda node, x: x.shape)
def cast(node: Node, x: np.ndarray) -> np.ndarray:
    dtype = node.outputs[0].dtype
    return (x if dtype.kind == "c" else x.real).astype(dtype)


def _densify_shape(node: Node, x: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    return x.shape


@operator("DENSIFY", shape=_densify_shape)
def densify(node: Node, x: np.ndarray) -> np.ndarray:
    """The runtime expands every sparse constant before any operator sees it."""
    return x
