"""Operators that change how values are stored."""

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import (
    FLOATS,
    NUMBERS,
    QUANTIZED,
    describe,
    require,
    require_quantization,
    require_same_type,
    require_type,
)
from depute.ops.helpers.quantized import (
    dequantize,
    limits_of,
    quantize,
    rescale,
    round_half_away,
)
from depute.ops.registry import operator


def _quantize_shape(node: Node, x: Tensor) -> Shape:
    output = node.outputs[0]
    require_type(x, *FLOATS, *QUANTIZED, "INT32")
    require_type(output, *QUANTIZED, *(() if x.type in FLOATS else ("INT32",)))
    require_quantization(output, per_channel=x.type in FLOATS)
    if x.type not in FLOATS:
        require_quantization(x)
    return x.shape


@operator("QUANTIZE", shape=_quantize_shape)
def quantize_op(node: Node, x: np.ndarray) -> np.ndarray:
    source, target = node.inputs[0].quantization, node.outputs[0].quantization
    if x.dtype.kind == "f":
        return quantize(node.outputs[0], x)
    assert source and target
    steps = rescale(x.astype(np.int64) - source.zero_point, source.scale / target.scale)
    return np.clip(steps + target.zero_point, *limits_of(node.outputs[0].dtype))


def _dequantize_shape(node: Node, x: Tensor) -> Shape:
    require_type(x, *FLOATS, *QUANTIZED)
    require_type(node.outputs[0], *FLOATS)
    if x.type in QUANTIZED:
        require_quantization(x, per_channel=True)
    return x.shape


@operator("DEQUANTIZE", shape=_dequantize_shape)
def dequantize_op(node: Node, x: np.ndarray) -> np.ndarray:
    return dequantize(node.inputs[0], x)


def _fake_shape(node: Node, x: Tensor) -> Shape:
    options = node.options
    require_type(x, "FLOAT32")
    require_type(node.outputs[0], "FLOAT32")
    fits = options["min"] < options["max"] and 2 <= options["num_bits"] <= 16
    require(fits, "its range is empty, or it has not 2 to 16 bits")
    return x.shape


@operator("FAKE_QUANT", shape=_fake_shape)
def fake_quant(node: Node, x: np.ndarray) -> np.ndarray:
    """The range moves so that 0 is on the grid."""
    options = node.options
    low, high = np.array([options["min"], options["max"]], np.float32)
    steps = np.float32(2 ** options["num_bits"] - 1 - options["narrow_range"])
    scale = (high - low) / steps
    zero = np.float32(round_half_away(np.clip(-low / scale, 0, steps)))
    low, high = -zero * scale, (steps - zero) * scale
    held = np.minimum(np.fmax(x, low), high)
    return round_half_away((held - low) * (np.float32(1) / scale)) * scale + low


def _cast_shape(node: Node, x: Tensor) -> Shape:
    for tensor in (x, node.outputs[0]):
        require_type(tensor, *NUMBERS, "BOOL", "COMPLEX64", "COMPLEX128")
    return x.shape


@operator("CAST", shape=_cast_shape)
def cast(node: Node, x: np.ndarray) -> np.ndarray:
    """A float beyond an integer type's range becomes its limit, and NaN becomes 0."""
    dtype = node.outputs[0].dtype
    x = x if dtype.kind == "c" else x.real
    if x.dtype.kind == "f" and dtype.kind in "iu":
        (low, high), x = limits_of(dtype), np.nan_to_num(x.astype(np.float64))
        return np.where(x >= high, dtype.type(high), np.maximum(x, low).astype(dtype))
    return x.astype(dtype)


def _bitcast_shape(node: Node, x: Tensor) -> Shape:
    for tensor in (x, node.outputs[0]):
        require_type(tensor, *NUMBERS, "COMPLEX64")
    old, new = x.dtype.itemsize, node.outputs[0].dtype.itemsize
    if old >= new:
        return x.shape if old == new else (*x.shape, old // new)
    require(x.shape[-1:] == (new // old,), f"the last axis of {describe(x)} is not {new} bytes")
    return x.shape[:-1]


@operator("BITCAST", shape=_bitcast_shape)
def bitcast(node: Node, x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x, node.inputs[0].dtype).ravel().view(node.outputs[0].dtype)


def _densify_shape(node: Node, x: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    return x.shape


@operator("DENSIFY", shape=_densify_shape)
def densify(node: Node, x: np.ndarray) -> np.ndarray:
    """The runtime expands every sparse constant before any operator sees it."""
    return x
