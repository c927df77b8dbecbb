"""Operators that reduce along axes."""

import math

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.checks import (
    INDICES,
    REAL,
    axis_in,
    integers,
    require,
    require_real,
    require_same_type,
    require_type,
)
from depute.ops.quantized import (
    centred,
    finish,
    fixed_point,
    is_quantized,
    multiply,
    rescale,
    scale_of,
)
from depute.ops.registry import operator


def reduced_axes(node: Node) -> tuple[int, ...]:
    rank, axes = len(node.inputs[0].shape), integers(node.inputs[1], "axis")
    return tuple(sorted({axis_in(axis, rank) for axis in axes})) if rank else ()


def _shape(node: Node, x: Tensor, axes: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    if x.type not in INDICES:
        require_real(x, node.outputs[0])
    reduced, keep = reduced_axes(node), node.options["keep_dims"]
    sizes = enumerate(x.shape)
    return tuple(1 if i in reduced else size for i, size in sizes if keep or i not in reduced)


def _ratio(node: Node) -> float:
    return scale_of(node.inputs[0]) / scale_of(node.outputs[0])


def _sum(node: Node, x: np.ndarray) -> np.ndarray:
    if is_quantized(node.inputs[0]):
        x = centred(node.inputs[0], x)
    return x.sum(reduced_axes(node), np.float64 if x.dtype.kind == "f" else np.int64)


@operator("SUM", shape=_shape)
def total(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    sums = _sum(node, x)
    return finish(node, rescale(sums, _ratio(node))) if is_quantized(node.inputs[0]) else sums


@operator("MEAN", shape=_shape)
def mean(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    sums, count = _sum(node, x), math.prod(x.shape[axis] for axis in reduced_axes(node)) or 1
    if not is_quantized(node.inputs[0]):
        return sums / count if x.dtype.kind == "f" else np.sign(sums) * (np.abs(sums) // count)
    # LiteRT folds the division into the multiplier, at as many bits as will fit.
    multiplier, shift = fixed_point(_ratio(node))
    extra = min(count.bit_length() - 1, 32, 31 + int(shift))
    return finish(node, multiply(sums, (multiplier << extra) // count, shift - extra))


@operator("REDUCE_MAX", "REDUCE_MIN", shape=_shape)
def extreme(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    limits = (
        (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    )
    if node.op == "REDUCE_MAX":
        return x.max(reduced_axes(node), initial=limits[0])
    return x.min(reduced_axes(node), initial=limits[1])


def _arg_axis(node: Node) -> int:
    return axis_in(integers(node.inputs[1], "axis", 1)[0], len(node.inputs[0].shape))


def _arg_shape(node: Node, x: Tensor, _: Tensor) -> Shape:
    require_type(x, *REAL, *INDICES, "BOOL")
    require_type(node.outputs[0], *INDICES)
    axis = _arg_axis(node)
    require(x.shape[axis] > 0, "the axis to search is empty")
    return x.shape[:axis] + x.shape[axis + 1 :]


@operator("ARG_MAX", "ARG_MIN", shape=_arg_shape)
def arg_extreme(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    return x.argmax(_arg_axis(node)) if node.op == "ARG_MAX" else x.argmin(_arg_axis(node))
