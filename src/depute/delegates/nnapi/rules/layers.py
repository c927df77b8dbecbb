"""Rules for layers with weights."""

import math
from dataclasses import replace

import numpy as np

from depute.delegates.nnapi.builder import (
    Argument,
    Builder,
    constant,
    fuse_code,
    rule,
    scale_product,
)
from depute.delegates.nnapi.graph import INTEGER, PER_CHANNEL, Grid, Operand
from depute.delegates.nnapi.rules.images import VALID, padding_and_strides
from depute.model import Node, Tensor
from depute.ops.helpers.checks import require
from depute.ops.layers.convolution import (
    TRANSPOSE_BIAS,
    conv_windows,
    transposed_operands,
    transposed_windows,
)


@rule("CONV_2D", "DEPTHWISE_CONV_2D")
def conv(b: Builder, node: Node) -> Operand:
    x, y, name, is_depthwise = b.input(), b.output, node.op, node.op == "DEPTHWISE_CONV_2D"
    weights, bias = _parameters(b, x, node.inputs[1], node.operand(2), 3 if is_depthwise else 0)
    rows, columns = windows = conv_windows(node)
    arguments: list[Argument] = [*padding_and_strides(windows, x.shape), fuse_code(node)]
    dilations = [window.dilation if window.taps > 1 else 1 for window in (columns, rows)]
    if is_depthwise:
        arguments.insert(-1, y.shape[3] // x.shape[3])
    elif (groups := x.shape[3] // weights.shape[3]) > 1:
        require(dilations == [1, 1], "NNAPI has no dilation for groups")
        name, arguments[-1:] = "GROUPED_CONV_2D", [groups, fuse_code(node), False]
    if dilations != [1, 1]:
        b.needs(29, "dilation")
        arguments += [False, *dilations]
    return b.emit(name, x, weights, bias, *arguments, shape=y.shape, grid=y.grid)


@rule("TRANSPOSE_CONV", TRANSPOSE_BIAS)
def transposed_conv(b: Builder, node: Node) -> Operand:
    image, *parameters = transposed_operands(node)
    x, y = b.operand(image), b.output
    weights, bias = _parameters(b, x, node.inputs[1], parameters[1], 0)
    windows = transposed_windows(node, y.shape)
    for window, size in zip(windows, y.shape[1:3], strict=True):
        reach = (window.outputs - 1) * window.stride + window.span
        require(reach >= size, "its output reaches past its last window")
    arguments = y.shape, *padding_and_strides(windows, y.shape), fuse_code(node), False
    return b.emit("TRANSPOSE_CONV_2D", x, weights, bias, *arguments, shape=y.shape, grid=y.grid)


@rule("FULLY_CONNECTED")
def fully_connected(b: Builder, node: Node) -> Operand:
    x, grid, fuse = b.input(), b.output.grid, fuse_code(node)
    weights, bias = _parameters(b, x, node.inputs[1], node.operand(2), 0)
    units, depth = weights.shape
    rows = x.size // depth
    if weights.grid.type == PER_CHANNEL:  # only a convolution can have these
        x, weights = b.reshape(x, (1, rows, 1, depth)), b.reshape(weights, (units, 1, 1, depth))
        shape = 1, rows, 1, units
        return b.emit("CONV_2D", x, weights, bias, VALID, 1, 1, fuse, shape=shape, grid=grid)
    if not 2 <= len(x.shape) <= 4:
        x = b.reshape(x, (rows, depth))
    return b.emit(node.op, x, weights, bias, fuse, shape=(rows, units), grid=grid)


def bias_grid(b: Builder, x: Operand, weights: Operand) -> Grid:
    """Kernels take a bias to have this scale, whatever the file says. NNAPI checks that it does."""
    product = scale_product(x, weights)
    require(0 < product < math.inf, "the product of its scales is outside float32")
    if b.output.grid.scale <= product:
        b.needs(29, "an output scale that is not above the product of the others")
    return Grid(INTEGER, product)


def _parameters(
    b: Builder, x: Operand, weights: Tensor, bias: Tensor | None, axis: int
) -> tuple[Operand, Operand]:
    """NNAPI always wants a bias."""
    channels = weights.shape[axis]
    if not x.grid.is_quantized:
        require(weights.type == "FLOAT32", f"its weights are {weights.type}, and its input float")
        offsets = b.reshape(b.operand(bias), (channels,)) if bias else constant(np.zeros(channels))
        return b.operand(weights), offsets
    require(b.output.grid.type == x.grid.type, "its input and its output differ in type")
    steps = bias.data if bias else np.zeros(channels, np.int32)
    require(steps is not None and steps.dtype == np.int32, "its bias is not a constant of int32")
    assert steps is not None and weights.quantization
    if weights.quantization.per_tensor:
        filters = b.operand(weights)
        require(filters.grid.type == x.grid.type, "its input and its weights differ in type")
        return filters, constant(steps.ravel(), bias_grid(b, x, filters))
    return _per_channel(b, weights, steps.ravel(), axis)


def _per_channel(
    b: Builder, weights: Tensor, bias: np.ndarray, axis: int
) -> tuple[Operand, Operand]:
    b.needs(29, "a scale for each channel")
    assert weights.quantization
    scales, data = weights.quantization.scales, weights.data
    is_symmetric = weights.type == "INT8" and not weights.quantization.zero_points.any()
    require(is_symmetric, "its per-channel weights are not symmetric int8")
    require(data is not None, "its per-channel weights are computed at run time")
    assert data is not None
    if not (is_live := scales > 0).all():  # NNAPI has no scale of 0, so the values become 0
        data = np.moveaxis(np.moveaxis(data, axis, -1) * is_live, -1, axis)
        bias, scales = bias * is_live, np.where(is_live, scales, scales.max() or 1)
    filters = replace(constant(data, Grid(PER_CHANNEL)), channel_axis=axis, channel_scales=scales)
    return filters, constant(bias, Grid(INTEGER))
