"""Operators that change a tensor's shape or the order of its axes."""

import math

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.checks import (
    INDICES,
    axis_in,
    describe,
    integers,
    require,
    require_rank,
    require_same_type,
    require_type,
)
from depute.ops.registry import operator


def _reshape_shape(node: Node, x: Tensor, shape: Tensor | None = None) -> Shape:
    require_same_type(x, node.outputs[0])
    if shape and len(shape.shape) == 1 and shape.type == "INT32":
        wanted = integers(shape, "shape")
    else:  # old converters wrote [0] for a scalar
        wanted = [] if node.options["new_shape"] == (0,) else list(node.options["new_shape"])
    sizes = list(wanted)
    if sizes.count(-1) == 1:  # an empty tensor's other sizes still decide the missing one
        known = math.prod(size for size in sizes if size > 0)
        whole = math.prod(size or 1 for size in x.shape) if 0 in sizes else x.size
        sizes[sizes.index(-1)] = whole // known
    fits = min(sizes, default=0) >= 0 and math.prod(sizes) == x.size
    require(fits, f"{describe(x)} cannot take the shape {wanted}")
    return tuple(sizes)


def _squeeze_shape(node: Node, x: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    axes = {axis_in(axis, len(x.shape)) for axis in node.options["squeeze_dims"]}
    require(all(x.shape[axis] == 1 for axis in axes), f"{describe(x)} is not 1 along {axes}")
    return tuple(n for axis, n in enumerate(x.shape) if (axis not in axes if axes else n != 1))


def _expand_dims_shape(node: Node, x: Tensor, where: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    axis = axis_in(integers(where, "axis", 1)[0], len(x.shape) + 1)
    return (*x.shape[:axis], 1, *x.shape[axis:])


@operator("RESHAPE", shape=_reshape_shape)
@operator("SQUEEZE", shape=_squeeze_shape)
@operator("EXPAND_DIMS", shape=_expand_dims_shape)
def reshape(node: Node, x: np.ndarray, _: np.ndarray | None = None) -> np.ndarray:
    return x.reshape(node.outputs[0].shape)


def _shape_shape(node: Node, x: Tensor) -> Shape:
    require_type(node.outputs[0], *INDICES)
    return (len(x.shape),)


@operator("SHAPE", shape=_shape_shape, reads_values=False)
def shape_of(node: Node, _: np.ndarray | None) -> np.ndarray:
    return np.array(node.inputs[0].shape)


def permutation(node: Node) -> tuple[int, ...]:
    rank = len(node.inputs[0].shape)
    order = tuple(axis_in(axis, rank) for axis in integers(node.inputs[1], "permutation", rank))
    require(len(set(order)) == rank, f"{list(order)} is not a permutation")
    return order


def _transpose_shape(node: Node, x: Tensor, _: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    return tuple(x.shape[axis] for axis in permutation(node))


@operator("TRANSPOSE", shape=_transpose_shape)
def transpose(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    return x.transpose(permutation(node))


# Both block operators split the input into six axes, then swap the middle two.
BLOCK_ORDER = (0, 1, 3, 2, 4, 5)


def blocked_shape(node: Node) -> Shape:
    (batch, height, width, depth), block = node.inputs[0].shape, node.options["block_size"]
    if node.op == "DEPTH_TO_SPACE":
        return batch, height, width, block, block, depth // block**2
    return batch, height // block, block, width // block, block, depth


def _block_shape(node: Node, x: Tensor) -> Shape:
    require_rank(x, 4)
    require_same_type(x, node.outputs[0])
    (batch, height, width, depth), block = x.shape, node.options["block_size"]
    fits = block > 0 and math.prod(blocked_shape(node)) == x.size
    require(fits, f"blocks of {block} do not divide {describe(x)}")
    if node.op == "DEPTH_TO_SPACE":
        return batch, height * block, width * block, depth // block**2
    return batch, height // block, width // block, depth * block**2


@operator("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", shape=_block_shape)
def move_blocks(node: Node, x: np.ndarray) -> np.ndarray:
    return x.reshape(blocked_shape(node)).transpose(BLOCK_ORDER).reshape(node.outputs[0].shape)
