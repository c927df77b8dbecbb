"""Layers with weights. MLX multiplies only floats, so quantized ones work on steps in float32."""

from functools import partial, reduce

import mlx.core as mx
import numpy as np

from depute.delegates.metal.arithmetic import LARGEST_HALF, cast, clip, each, uploaded
from depute.delegates.metal.epilogue import steps_of
from depute.delegates.metal.weights import GROUP_SIZES, Constants, exact_parts, filters, fits_halves
from depute.lower import primitives as p
from depute.lower.builder import constant_values
from depute.lower.expression import Result, walk
from depute.ops.helpers.quantized import scale_of


def weighted(layer: p.Weighted, x: mx.array, constants: Constants, in_halves: bool) -> mx.array:
    """The layer's result. `x` is as it is stored."""
    if layer.input.type == "FLOAT32":
        x = cast(x, mx.float16 if in_halves and fits_halves(layer.weights) else mx.float32)
        sums = _widened(_sums(layer, x, slice(0, _depth(layer)), constants))
    else:
        steps = steps_of(layer.input, x)
        parts = (_sums(layer, steps, part, constants) for part in exact_parts(layer))
        sums = reduce(partial(each, mx.add), (cast(part, mx.int32) for part in parts))
    if layer.bias:
        sums = each(mx.add, sums, uploaded(constant_values(layer.bias).ravel()))
    kind = next((node.type for node in walk(layer.epilogue) if isinstance(node, Result)), None)
    if sums.dtype == mx.float32 or kind == "INT32":
        return sums
    assert layer.weights.quantization
    units = layer.weights.quantization.scales.astype(np.float64) * scale_of(layer.input)
    return each(mx.multiply, cast(sums, mx.float32), uploaded(units.astype(np.float32)))


def block_matmul(layer: p.BlockMatMul, steps: mx.array, constants: Constants) -> mx.array:
    """MLX's weights are unsigned and packed into words. Each stands for scale * weight + bias."""
    group = max(size for size in GROUP_SIZES if layer.block_size % size == 0)
    bits = layer.bits
    middle = 1 << bits - 1

    def words() -> np.ndarray:
        raised = constant_values(layer.weights).view(np.uint8) + np.uint8(middle)
        packed = raised if bits == 8 else raised[:, ::2] | raised[:, 1::2] << 4
        return np.ascontiguousarray(packed).view(np.uint32)

    def by_group(factor: int) -> mx.array:
        scales, copies = constant_values(layer.scales), layer.block_size // group
        return constants.of(layer.scales, factor, lambda: (scales * factor).repeat(copies, 1))

    weights = constants.of(layer.weights, "words", words)
    return mx.quantized_matmul(
        steps, weights, by_group(1), by_group(-middle), group_size=group, bits=bits
    )


def batch_matmul(a: mx.array, b: mx.array, in_halves: bool) -> mx.array:
    dtype = mx.float16 if in_halves else mx.float32
    return _widened(mx.matmul(cast(a, dtype), cast(b, dtype)))


def is_matrix_product(layer: p.Weighted) -> bool:
    return layer.is_pointwise if isinstance(layer, p.Conv) else isinstance(layer, p.MatMul)


def _depth(layer: p.Weighted) -> int:
    return 1 if isinstance(layer, p.Depthwise) else layer.weights.shape[-1]


def _widened(sums: mx.array) -> mx.array:
    """MLX adds float16 products up in float32, and then rounds, perhaps to infinity."""
    if sums.dtype == mx.float32:
        return sums
    return clip(cast(sums, mx.float32), -LARGEST_HALF, LARGEST_HALF)


def _sums(layer: p.Weighted, x: mx.array, part: slice, constants: Constants) -> mx.array:
    """Over a part of the depth, which is the same part of each group."""
    depth, size, is_matrix = _depth(layer), part.stop - part.start, is_matrix_product(layer)
    # Metal's Winograd convolution is too coarse for float16 and for whole steps. It takes no
    # filters that are given backwards.
    is_backwards = isinstance(layer, p.Conv) and layer.weights.shape[1:3] == (3, 3)
    is_backwards &= x.dtype == mx.float16 or layer.input.type != "FLOAT32"

    def arranged() -> np.ndarray:
        values = filters(layer)[..., part].astype(np.float16 if x.dtype == mx.float16 else "f4")
        if is_matrix:
            return values.reshape(-1, size).T
        return values[:, ::-1, ::-1] if is_backwards else values

    form = type(layer).__name__, is_matrix, str(x.dtype), part.start, part.stop
    weights = constants.of(layer.weights, form, arranged)
    rows = x.reshape(-1, depth)[:, part]
    if is_matrix:
        return mx.matmul(rows, weights).reshape(layer.output.shape)
    image = rows.reshape(*x.shape[:3], -1)
    if isinstance(layer, p.TransposedConv):
        return _transposed_conv(layer, image, weights)
    assert isinstance(layer, p.Conv | p.Depthwise)
    return _conv(layer, image, weights, is_backwards)


def _conv(layer: p.Conv | p.Depthwise, x: mx.array, weights: mx.array, flip: bool) -> mx.array:
    rows, columns = windows = layer.windows
    after = [window.after(size) for window, size in zip(windows, x.shape[1:3], strict=True)]
    sums = mx.conv_general(
        x,
        weights,
        stride=[window.stride for window in windows],
        padding=([window.before for window in windows], after),
        kernel_dilation=[window.dilation for window in windows],
        groups=x.shape[3] // weights.shape[3],
        flip=flip,
    )
    return sums[:, : rows.outputs, : columns.outputs]


def _transposed_conv(layer: p.TransposedConv, x: mx.array, weights: mx.array) -> mx.array:
    """A convolution of the input with its pixels spread a stride apart."""
    windows = layer.windows
    before = [window.taps - 1 - window.before for window in windows]
    after = [
        size + window.before - (count - 1) * window.stride - 1
        for window, size, count in zip(windows, layer.output.shape[1:3], x.shape[1:3], strict=True)
    ]
    strides = [window.stride for window in windows]
    return mx.conv_general(x, weights, padding=(before, after), input_dilation=strides, flip=True)
