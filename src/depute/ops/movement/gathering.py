"""Operators that read at indices which another tensor holds."""

import math

import numpy as np

from depute.errors import InvokeError
from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import (
    INDICES,
    axis_in,
    describe,
    require,
    require_same_type,
    require_type,
)
from depute.ops.registry import operator

OUT_OF_RANGE = "an index is out of bounds"


def check_range(indices: np.ndarray, limits: Shape | int) -> None:
    if ((indices < 0) | (indices >= np.array(limits))).any():
        raise InvokeError(OUT_OF_RANGE)


def gather_axes(node: Node) -> tuple[int, int]:
    x, indices = node.inputs
    batch = node.options["batch_dims"]
    axis = axis_in(node.options["axis"], len(x.shape))
    return axis, batch + len(indices.shape) if batch < 0 else batch


def _gather_shape(node: Node, x: Tensor, indices: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    require_type(indices, *INDICES, "INT16")
    axis, batch = gather_axes(node)
    fits = 0 <= batch <= axis and x.shape[:batch] == indices.shape[:batch]
    require(fits, f"{describe(x)} and {describe(indices)} do not share {batch} batch axes")
    return x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :]


@operator("GATHER", shape=_gather_shape)
def gather(node: Node, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    axis, batch = gather_axes(node)
    check_range(indices, x.shape[axis])
    batches, outer = math.prod(x.shape[:batch]), math.prod(x.shape[batch:axis])
    rows = x.reshape(batches, outer, x.shape[axis], -1)
    pairs = zip(rows, indices.reshape(batches, -1), strict=True)
    return np.stack([row.take(chosen, axis=1) for row, chosen in pairs])


def _gather_nd_shape(node: Node, x: Tensor, indices: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    require_type(indices, *INDICES, "INT16")
    fits = len(indices.shape) > 0 and 0 < indices.shape[-1] <= len(x.shape)
    require(fits, f"{describe(indices)} cannot index {describe(x)}")
    return indices.shape[:-1] + x.shape[indices.shape[-1] :]


@operator("GATHER_ND", shape=_gather_nd_shape)
def gather_nd(node: Node, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    check_range(indices, x.shape[: indices.shape[-1]])
    return x[tuple(np.moveaxis(indices, -1, 0))]
