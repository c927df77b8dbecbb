"""Operators that write at indices which another tensor holds."""

import numpy as np

from depute.errors import InvokeError
from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import (
    INDICES,
    NUMBERS,
    constant,
    describe,
    integers,
    require,
    require_same_type,
    require_scalar,
    require_shape,
    require_type,
)
from depute.ops.movement.gathering import OUT_OF_RANGE, check_range
from depute.ops.registry import operator

_SEGMENTS = {"SUM": np.add, "PROD": np.multiply, "MAX": np.fmax, "MIN": np.fmin}


def _scatter_shape(node: Node, indices: Tensor, updates: Tensor, shape: Tensor) -> Shape:
    require_type(indices, *INDICES)
    require_type(updates, *NUMBERS, "BOOL")
    require_same_type(updates, node.outputs[0])
    output = tuple(integers(shape, "shape"))
    fits = len(indices.shape) > 0 and 0 < indices.shape[-1] <= len(output)
    require(fits, f"{describe(indices)} cannot index {list(output)}")
    require_shape(updates, *indices.shape[:-1], *output[indices.shape[-1] :])
    return output


@operator("SCATTER_ND", shape=_scatter_shape)
def scatter(node: Node, indices: np.ndarray, updates: np.ndarray, _: np.ndarray) -> np.ndarray:
    sums = np.zeros(node.outputs[0].shape, updates.dtype)
    check_range(indices, sums.shape[: indices.shape[-1]])
    np.add.at(sums, tuple(np.moveaxis(indices, -1, 0)), updates)
    return sums


def _dense_shape(
    node: Node, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor
) -> Shape:
    require_type(indices, *INDICES)
    require_same_type(values, node.outputs[0])
    require_scalar(default, values.type)
    output = tuple(integers(shape, "shape"))
    count, rank, *extra = (*indices.shape, 1, 1)[: max(len(indices.shape), 2)]
    require(rank == len(output) > 0 and not extra, f"{describe(indices)} cannot index {output}")
    require(values.size in (1, count), f"{describe(values)} does not fit {count} indices")
    return output


@operator("SPARSE_TO_DENSE", shape=_dense_shape)
def sparse_to_dense(
    node: Node, indices: np.ndarray, _: np.ndarray, values: np.ndarray, default: np.ndarray
) -> np.ndarray:
    dense = np.full(node.outputs[0].shape, default.reshape(()))
    indices = indices.reshape(-1, dense.ndim)
    check_range(indices, dense.shape)
    dense[tuple(indices.T)] = values.ravel()
    return dense


def _segment_shape(node: Node, x: Tensor, ids: Tensor, count: Tensor | None = None) -> Shape:
    require_type(x, *NUMBERS)
    require_same_type(x, node.outputs[0])
    require_type(ids, *INDICES)
    require_shape(ids, *x.shape[: len(ids.shape)])
    if count:
        return (*integers(count, "number of segments", 1), *x.shape[len(ids.shape) :])
    require(node.op == "SEGMENT_SUM", "its input 2 is missing")
    return int(constant(ids, "list of segments").max(initial=-1)) + 1, *x.shape[len(ids.shape) :]


@operator("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENTS), shape=_segment_shape)
def segments(node: Node, x: np.ndarray, ids: np.ndarray, _: np.ndarray | None = None) -> np.ndarray:
    """Rows with a negative id are left out."""
    name, shape = node.op.rpartition("_")[2], node.outputs[0].shape
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    totals = np.full(shape, dict(SUM=0, PROD=1, MAX=limits.min, MIN=limits.max)[name], x.dtype)
    check_range(ids[ids >= 0], shape[0])
    _SEGMENTS[name].at(totals, ids[ids >= 0], x[ids >= 0])
    return totals


def _update_shape(node: Node, x: Tensor, update: Tensor, start: Tensor) -> Shape:
    require_same_type(x, update, node.outputs[0])
    require_type(start, *INDICES)
    require(start.size == len(x.shape), f"{describe(start)} is not a position in {describe(x)}")
    sizes = zip(update.shape, x.shape, strict=False)
    fits = len(update.shape) == len(x.shape) and all(part <= whole for part, whole in sizes)
    require(fits, f"{describe(update)} does not fit into {describe(x)}")
    return x.shape


@operator("DYNAMIC_UPDATE_SLICE", shape=_update_shape)
def update_slice(node: Node, x: np.ndarray, update: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The start moves so that the update fits, except along a rewritten node's `checked_axis`."""
    first = start.ravel().clip(0, np.subtract(x.shape, update.shape, dtype=np.int64))
    axis = node.options.get("checked_axis")
    if axis is not None and first[axis] != start.flat[axis]:
        raise InvokeError(OUT_OF_RANGE)
    x = x.copy()
    x[tuple(map(slice, first, first + update.shape))] = update
    return x
