"""Operators that make a tensor from a few numbers, or by repeating or spreading another."""

import math

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import (
    INDICES,
    NUMBERS,
    axis_in,
    broadcast_shapes,
    describe,
    integers,
    known,
    require,
    require_same_type,
    require_scalar,
    require_shape,
    require_type,
)
from depute.ops.registry import operator


def _fill_shape(node: Node, shape: Tensor, value: Tensor) -> Shape:
    require_scalar(value, node.outputs[0].type)
    return tuple(integers(shape, "shape"))


@operator("FILL", shape=_fill_shape)
def fill(node: Node, _: np.ndarray, value: np.ndarray) -> np.ndarray:
    return np.broadcast_to(value.reshape(()), node.outputs[0].shape)


def _zeros_shape(node: Node, x: Tensor) -> Shape:
    require_type(node.outputs[0], *NUMBERS, "BOOL")
    return x.shape


@operator("ZEROS_LIKE", shape=_zeros_shape, reads_values=False)
def zeros_like(node: Node, _: np.ndarray | None) -> np.ndarray:
    return np.zeros(node.outputs[0].shape, node.outputs[0].dtype)


def _range_shape(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Shape:
    require_type(node.outputs[0], "FLOAT32", *INDICES)
    for tensor in node.inputs:
        require_scalar(tensor, node.outputs[0].type)
    first, last, step = (known(tensor, "range").item() for tensor in node.inputs)
    message = f"steps of {step} do not lead from {first} to {last}"
    require(step != 0 and (last - first) * step >= 0, message)
    if start.type != "FLOAT32":
        return (-((first - last) // step),)
    with np.errstate(all="ignore"):
        count = np.float32(last - first) / np.float32(step)
    require(np.isfinite(count), message)
    return (math.ceil(count),)


@operator("RANGE", shape=_range_shape)
def arange(node: Node, start: np.ndarray, _: np.ndarray, delta: np.ndarray) -> np.ndarray:
    steps = np.full(node.outputs[0].shape, delta.item(), start.dtype)
    steps[0] = start.item()
    return steps.cumsum(dtype=start.dtype)  # LiteRT adds the step again and again


def _one_hot_shape(node: Node, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Shape:
    require_type(indices, *INDICES)
    require_scalar(on, node.outputs[0].type)
    require_scalar(off, on.type)
    axis = axis_in(node.options["axis"], len(indices.shape) + 1)
    return (*indices.shape[:axis], *integers(depth, "depth", 1), *indices.shape[axis:])


@operator("ONE_HOT", shape=_one_hot_shape)
def one_hot(
    node: Node, indices: np.ndarray, depth: np.ndarray, on: np.ndarray, off: np.ndarray
) -> np.ndarray:
    hits = np.moveaxis(indices[..., None] == np.arange(depth.item()), -1, node.options["axis"])
    return np.where(hits, on.reshape(()), off.reshape(()))


def _broadcast_to_shape(node: Node, x: Tensor, shape: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    wanted = tuple(integers(shape, "shape"))
    fits = broadcast_shapes(x.shape, wanted) == wanted
    require(fits, f"{describe(x)} does not broadcast to {list(wanted)}")
    return wanted


@operator("BROADCAST_TO", shape=_broadcast_to_shape)
def broadcast_to(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, node.outputs[0].shape)


def _broadcast_args_shape(node: Node, a: Tensor, b: Tensor) -> Shape:
    require_type(a, *INDICES)
    require_same_type(a, b, node.outputs[0])
    return (max(a.size, b.size),)


@operator("BROADCAST_ARGS", shape=_broadcast_args_shape)
def broadcast_args(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.array(broadcast_shapes(tuple(a.ravel().tolist()), tuple(b.ravel().tolist())))


def _tile_shape(node: Node, x: Tensor, multiples: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    counts = integers(multiples, "list of multiples", len(x.shape))
    return tuple(size * count for size, count in zip(x.shape, counts, strict=True))


@operator("TILE", shape=_tile_shape)
def tile(node: Node, x: np.ndarray, multiples: np.ndarray) -> np.ndarray:
    return np.tile(x, multiples.ravel().tolist())


def _dilate_shape(node: Node, x: Tensor, dilations: Tensor, value: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    require_scalar(value, x.type)
    steps = integers(dilations, "list of dilations", len(x.shape))
    require(min(steps, default=1) > 0, "its dilations must be positive")
    return tuple(max((n - 1) * step + 1, 0) for n, step in zip(x.shape, steps, strict=True))


@operator("DILATE", shape=_dilate_shape)
def dilate(node: Node, x: np.ndarray, dilations: np.ndarray, value: np.ndarray) -> np.ndarray:
    spread = np.full(node.outputs[0].shape, value.reshape(()))
    spread[tuple(slice(None, None, step) for step in dilations.ravel().tolist())] = x
    return spread


def _diagonal_shape(node: Node, x: Tensor, diagonal: Tensor | None = None) -> Shape:
    require_type(x, *NUMBERS, "BOOL")
    require_same_type(x, diagonal or x, node.outputs[0])
    require((diagonal is None) == (node.op == "MATRIX_DIAG"), "it has the wrong number of inputs")
    require(len(x.shape) > (diagonal is not None), f"the rank of {describe(x)} is too low")
    if diagonal is None:
        return (*x.shape, x.shape[-1])
    require_shape(diagonal, *x.shape[:-2], min(x.shape[-2:]))
    return x.shape


@operator("MATRIX_DIAG", "MATRIX_SET_DIAG", shape=_diagonal_shape)
def set_diagonal(node: Node, x: np.ndarray, diagonal: np.ndarray | None = None) -> np.ndarray:
    matrices = np.zeros(node.outputs[0].shape, x.dtype) if diagonal is None else x.copy()
    places = np.arange(min(matrices.shape[-2:]))
    matrices[..., places, places] = x if diagonal is None else diagonal
    return matrices
