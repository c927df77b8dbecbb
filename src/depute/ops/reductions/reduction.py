"""Operators that reduce along axes."""

import math

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import (
    INDICES,
    NUMBERS,
    axis_in,
    integers,
    require,
    require_numbers,
    require_same_type,
    require_scalar,
    require_type,
)
from depute.ops.helpers.quantized import (
    centred,
    dequantize,
    finish,
    fixed_point,
    is_quantized,
    limits_of,
    multiply,
    quantize,
    rescale,
    rescale_wide,
    scale_of,
    scale_ratio,
)
from depute.ops.registry import operator


def reduced_axes(node: Node) -> tuple[int, ...]:
    rank, axes = len(node.inputs[0].shape), integers(node.inputs[1], "axis")
    return tuple(sorted({axis_in(axis, rank) for axis in axes})) if rank else ()


def _shape(node: Node, x: Tensor, axes: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    if node.op in ("REDUCE_ANY", "REDUCE_ALL"):
        require_type(x, "BOOL")
    else:
        require_numbers(x, node.outputs[0], also=("BOOL",))
    reduced, keep = reduced_axes(node), node.options["keep_dims"]
    sizes = enumerate(x.shape)
    return tuple(1 if i in reduced else size for i, size in sizes if keep or i not in reduced)


def _sum(node: Node, x: np.ndarray) -> np.ndarray:
    if is_quantized(node.inputs[0]):
        x = centred(node.inputs[0], x)
    return x.sum(reduced_axes(node), np.float64 if x.dtype.kind == "f" else np.int64)


@operator("SUM", shape=_shape)
def total(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    sums = _sum(node, x)
    return finish(node, rescale(sums, scale_ratio(node))) if is_quantized(node.inputs[0]) else sums


@operator("MEAN", shape=_shape)
def mean(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    sums, count = _sum(node, x), math.prod(x.shape[axis] for axis in reduced_axes(node)) or 1
    if not is_quantized(node.inputs[0]):
        return sums / count if x.dtype.kind == "f" else np.sign(sums) * (np.abs(sums) // count)
    # LiteRT folds the division into the multiplier, at as many bits as will fit.
    multiplier, shift = fixed_point(scale_ratio(node))
    extra = min(count.bit_length() - 1, 32, 31 + int(shift))
    return finish(node, multiply(sums, (multiplier << extra) // count, shift - extra))


@operator("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL", shape=_shape)
def extreme(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    """It passes over NaN."""
    least, greatest = limits_of(x.dtype)
    if node.op in ("REDUCE_MAX", "REDUCE_ANY"):
        return np.fmax.reduce(x, reduced_axes(node), initial=least)
    return np.fmin.reduce(x, reduced_axes(node), initial=greatest)


@operator("REDUCE_PROD", shape=_shape)
def product(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    source, output, axes = node.inputs[0], node.outputs[0], reduced_axes(node)
    if not is_quantized(source) or not x.size:
        return quantize(output, dequantize(source, x).prod(axes))
    # LiteRT rounds after each factor, and takes an even share of the way to the output's scale.
    factors = np.moveaxis(centred(source, x), axes, range(len(axes))).reshape(-1, output.size)
    ratio, steps = scale_of(source) / scale_of(output) ** (1 / len(factors)), factors[0]
    for factor in factors[1:]:
        steps = rescale_wide(steps * factor, ratio).clip(-(2**31), 2**31 - 1)
    return finish(node, rescale_wide(steps, ratio))


def _cumsum_shape(node: Node, x: Tensor, axis: Tensor) -> Shape:
    require_numbers(x, node.outputs[0])
    require_scalar(axis, *INDICES)
    return x.shape


@operator("CUMSUM", shape=_cumsum_shape)
def cumsum(node: Node, x: np.ndarray, where: np.ndarray) -> np.ndarray:
    axis, step = axis_in(where.item(), x.ndim), -1 if node.options["reverse"] else 1
    sums = dequantize(node.inputs[0], x).swapaxes(0, axis)[::step].cumsum(0)
    if node.options["exclusive"]:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return quantize(node.outputs[0], sums[::step].swapaxes(0, axis))


def arg_axis(node: Node) -> int:
    return axis_in(integers(node.inputs[1], "axis", 1)[0], len(node.inputs[0].shape))


def _arg_shape(node: Node, x: Tensor, _: Tensor) -> Shape:
    require_type(x, *NUMBERS, "BOOL")
    require_type(node.outputs[0], *INDICES)
    axis = arg_axis(node)
    require(x.shape[axis] > 0, "the axis to search is empty")
    return x.shape[:axis] + x.shape[axis + 1 :]


@operator("ARG_MAX", "ARG_MIN", shape=_arg_shape)
def arg_extreme(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    """It passes over NaN. If there is nothing else, the answer is 0."""
    axis, function = arg_axis(node), np.fmax if node.op == "ARG_MAX" else np.fmin
    return (x == function.reduce(x, axis, keepdims=True)).argmax(axis)
