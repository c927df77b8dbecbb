"""StableHLO's general forms of gather, scatter, pad and windowed reduction.

The runtime puts the operator of a node's one-node subgraph into its option `computation`.
"""

import math
from collections.abc import Sequence

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.model.validate import check_shape
from depute.ops.helpers.checks import (
    INDICES,
    NUMBERS,
    describe,
    integers,
    require,
    require_same_type,
    require_scalar,
    require_type,
)
from depute.ops.memory import check_room
from depute.ops.registry import operator

_FUNCTIONS: dict[str, np.ufunc] = {
    **dict(ADD=np.add, MUL=np.multiply, MINIMUM=np.minimum, MAXIMUM=np.maximum),
    **dict(LOGICAL_AND=np.logical_and, LOGICAL_OR=np.logical_or),
}
_SYNONYMS = dict(MULTIPLY="MUL", AND="LOGICAL_AND", OR="LOGICAL_OR")


def _function(node: Node) -> np.ufunc:
    if node.op == "REDUCE_WINDOW":
        name = dict(enumerate(_FUNCTIONS, 1)).get(node.options["reduce_function"], "")
    else:
        name = str(node.options["computation"]).removeprefix("STABLEHLO_")
    name = _SYNONYMS.get(name, name)
    require(name in _FUNCTIONS, "its computation is not one add, multiply, min, max, and or or")
    return _FUNCTIONS[name]


def _check_axes(axes: Sequence[int], rank: int) -> None:
    fits = len(set(axes) & set(range(rank))) == len(axes)
    require(fits, f"{list(axes)} are not distinct axes of rank {rank}")


def _batch_shape(node: Node, x: Tensor, indices: Tensor, mapping: Sequence[int]) -> Shape:
    """The shape of the indices, without the axis that each index vector lies along."""
    require_type(indices, *INDICES)
    shape, axis = indices.shape, node.options["index_vector_dim"]
    fits = 0 <= axis <= len(shape) and (*shape, 1)[axis] == len(mapping)
    require(fits, f"{describe(indices)} has no vectors of {len(mapping)} along axis {axis}")
    _check_axes(mapping, len(x.shape))
    return shape[:axis] + shape[axis + 1 :]


def _coordinates(
    starts: np.ndarray, shape: Shape, window_axes: Sequence[int], dropped: Sequence[int]
) -> list[np.ndarray]:
    """For each of the operand's axes, the coordinate of each element of `shape`.

    `starts` is [*batch, operand rank]. Windows lie along the axes that are not `dropped`.
    """
    grids = np.indices(shape, sparse=True)
    offsets = iter(grids[axis] for axis in window_axes)
    return [
        np.broadcast_to(
            np.expand_dims(start, tuple(window_axes)) + (0 if axis in dropped else next(offsets)),
            shape,
        )
        for axis, start in enumerate(np.moveaxis(starts, -1, 0))
    ]


def _starts(node: Node, indices: np.ndarray, mapping: Sequence[int], rank: int) -> np.ndarray:
    axis = node.options["index_vector_dim"]
    vectors = indices[..., None] if axis == indices.ndim else np.moveaxis(indices, axis, -1)
    starts = np.zeros((*vectors.shape[:-1], rank), np.int64)
    starts[..., list(mapping)] = vectors
    return starts


def _gather_shape(node: Node, x: Tensor, indices: Tensor) -> Shape:
    options = node.options
    require_same_type(x, node.outputs[0])
    batch = iter(_batch_shape(node, x, indices, options["start_index_map"]))
    sizes, dropped, axes = (
        options[k] for k in ("slice_sizes", "collapsed_slice_dims", "offset_dims")
    )
    _check_axes(dropped, len(x.shape))
    fits = len(sizes) == len(x.shape) == len(dropped) + len(axes) > 0
    fits = fits and all((i in dropped) <= n <= x.shape[i] for i, n in enumerate(sizes))
    require(fits, f"slices of {list(sizes)} do not fit {describe(x)}")
    rank = len(indices.shape) - (options["index_vector_dim"] < len(indices.shape)) + len(axes)
    _check_axes(axes, rank)
    require(list(axes) == sorted(axes), "its offset axes are not sorted")
    window = (size for axis, size in enumerate(sizes) if axis not in dropped)
    return tuple(next(window if axis in axes else batch) for axis in range(rank))


@operator("STABLEHLO_GATHER", shape=_gather_shape)
def gather(node: Node, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """A slice moves so that it fits."""
    o, shape = node.options, node.outputs[0].shape
    starts = _starts(node, indices, o["start_index_map"], x.ndim)
    starts = starts.clip(0, np.subtract(x.shape, o["slice_sizes"]))
    return x[tuple(_coordinates(starts, shape, o["offset_dims"], o["collapsed_slice_dims"]))]


def _scatter_shape(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Shape:
    options = node.options
    require_type(x, *NUMBERS, "BOOL")
    require_same_type(x, updates, node.outputs[0])
    batch = _batch_shape(node, x, indices, options["scatter_dims_to_operand_dims"])
    axes, dropped = options["update_window_dims"], options["inserted_window_dims"]
    _check_axes(axes, len(updates.shape))
    _check_axes(dropped, len(x.shape))
    outer = tuple(size for axis, size in enumerate(updates.shape) if axis not in axes)
    fits = outer == batch and len(axes) + len(dropped) == len(x.shape) > 0
    require(fits, f"{describe(updates)} does not fit {describe(indices)} and {describe(x)}")
    if options["computation"]:
        _function(node)
    return x.shape


@operator("STABLEHLO_SCATTER", shape=_scatter_shape)
def scatter(node: Node, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
    """What falls outside is dropped."""
    o, x = node.options, x.copy()
    starts = _starts(node, indices, o["scatter_dims_to_operand_dims"], x.ndim)
    axes, dropped = o["update_window_dims"], o["inserted_window_dims"]
    places = np.stack(_coordinates(starts, updates.shape, axes, dropped), -1)
    inside = ((places >= 0) & (places < x.shape)).all(-1)
    if o["computation"]:
        if (function := _function(node)) in (np.maximum, np.minimum):
            inside &= updates == updates  # LiteRT passes over an update that is NaN
        function.at(x, tuple(places[inside].T), updates[inside])
    else:
        x[tuple(places[inside].T)] = updates[inside]
    return x


Padding = list[tuple[int, int, int]]  # for each axis: before, after, and the step between elements


def _padding(node: Node) -> Padding:
    o, rank = node.options, len(node.inputs[0].shape)
    lists: Sequence[Sequence[int]]
    if node.op == "STABLEHLO_PAD":
        steps = [gap + 1 for gap in o["interior_padding"]]
        lists = o["edge_padding_low"], o["edge_padding_high"], steps
    else:
        edges = o.get("padding") or (0, 0) * rank
        lists = edges[::2], edges[1::2], o.get("base_dilations") or (1,) * rank
    fits = all(len(each) == rank for each in lists) and min(lists[2], default=1) > 0
    require(fits, f"its padding does not fit rank {rank}")
    return list(zip(*lists, strict=True))


def _padded_shape(node: Node, x: Tensor, value: Tensor) -> Shape:
    require_same_type(x, node.outputs[0])
    require_scalar(value, x.type)
    pairs = zip(x.shape, _padding(node), strict=True)
    return tuple(max(low + max((n - 1) * step + 1, 0) + high, 0) for n, (low, high, step) in pairs)


@operator("STABLEHLO_PAD", shape=_padded_shape)
def pad(node: Node, x: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Negative padding crops."""
    padded = np.full(_padded_shape(node, *node.inputs[:2]), value.reshape(()))
    sources, targets = [], []
    for size, extent, (low, _, step) in zip(x.shape, padded.shape, _padding(node), strict=True):
        first, stop = max(-(low // step), 0), min(-((low - extent) // step), size)
        if first >= stop:
            return padded
        sources.append(slice(first, stop))
        targets.append(slice(low + first * step, low + (stop - 1) * step + 1, step))
    padded[tuple(targets)] = x[tuple(sources)]
    return padded


def _windows(node: Node) -> list[tuple[int, int, int]]:
    """For each axis: taps, stride and dilation."""
    rank, names = len(node.inputs[0].shape), ("dimensions", "strides", "dilations")
    if node.op == "REDUCE_WINDOW":
        require(len(node.inputs) == 5, "an input is missing")
        lists = [integers(tensor, "window") for tensor in node.inputs[2:]]
    else:
        lists = [node.options[f"window_{name}"] or [1] * rank for name in names]
    fits = all(len(each) == rank and min(each, default=1) > 0 for each in lists)
    require(fits, f"its window does not fit rank {rank}")
    return list(zip(*lists, strict=True))


def _window_shape(node: Node, x: Tensor, start: Tensor, *_: Tensor | None) -> Shape:
    require_type(x, *NUMBERS, "BOOL")
    _function(node)
    padded = _padded_shape(node, x, start)
    check_shape(padded)
    check_room(math.prod(padded) * x.dtype.itemsize)
    return tuple(
        max((size - (taps - 1) * dilation - 1) // stride + 1, 0)
        for size, (taps, stride, dilation) in zip(padded, _windows(node), strict=True)
    )


@operator("STABLEHLO_REDUCE_WINDOW", "REDUCE_WINDOW", shape=_window_shape)
def reduce_window(node: Node, x: np.ndarray, start: np.ndarray, *_: np.ndarray) -> np.ndarray:
    x, function = pad(node, x, start), _function(node)
    for axis, (taps, stride, dilation) in enumerate(_windows(node)):
        windows = np.lib.stride_tricks.sliding_window_view(x, (taps - 1) * dilation + 1, axis)
        chosen = windows[(*[slice(None)] * axis, slice(None, None, stride))][..., ::dilation]
        x = function.reduce(chosen, axis=-1)
    return function(x, start.reshape(()))
