"""Operators that place whole inputs in a larger output."""

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import (
    axis_in,
    constant,
    describe,
    require,
    require_activation,
    require_numbers,
    require_real,
    require_same_type,
)
from depute.ops.helpers.quantized import (
    activate,
    activation_of,
    dequantize,
    quantize,
    same_grid,
    zero_of,
)
from depute.ops.helpers.window import Region
from depute.ops.registry import operator


def join_axis(node: Node) -> int:
    return axis_in(node.options["axis"], len(node.inputs[0].shape) + (node.op == "PACK"))


def _concatenation_shape(node: Node, *inputs: Tensor) -> Shape:
    output, axis = node.outputs[0], join_axis(node)
    require_same_type(output, *inputs)
    require_activation(node)
    if activation_of(node) != "NONE":
        require_numbers(output)
    before, after = inputs[0].shape[:axis], inputs[0].shape[axis + 1 :]
    for x in inputs:
        fits = len(x.shape) > axis and (x.shape[:axis], x.shape[axis + 1 :]) == (before, after)
        require(fits, f"{describe(x)} and {describe(inputs[0])} do not join along axis {axis}")
        if not same_grid(x, output):
            require_real(x, output)
    return (*before, sum(x.shape[axis] for x in inputs), *after)


@operator("CONCATENATION", shape=_concatenation_shape)
def concatenation(node: Node, *arrays: np.ndarray) -> np.ndarray:
    output = node.outputs[0]
    parts = [
        x if same_grid(tensor, output) else quantize(output, dequantize(tensor, x))
        for tensor, x in zip(node.inputs, arrays, strict=True)
    ]
    joined = np.concatenate(parts, join_axis(node))
    return joined if activation_of(node) == "NONE" else activate(node, joined)


def _pack_shape(node: Node, *inputs: Tensor) -> Shape:
    require_same_type(node.outputs[0], *inputs)
    shape, axis = inputs[0].shape, join_axis(node)
    require(all(x.shape == shape for x in inputs), "its inputs differ in shape")
    return (*shape[:axis], len(inputs), *shape[axis:])


@operator("PACK", shape=_pack_shape)
def pack(node: Node, *arrays: np.ndarray) -> np.ndarray:
    return np.stack(arrays, join_axis(node))


def paddings(node: Node) -> list[list[int]]:
    """[before, after] for each axis."""
    amounts, rank = constant(node.inputs[1], "padding"), len(node.inputs[0].shape)
    require(amounts.shape == (rank, 2), f"its padding is {list(amounts.shape)}, not [{rank}, 2]")
    require((amounts >= 0).all(), "its padding is negative")
    return amounts.tolist()


def interior(node: Node) -> Region:
    pairs = zip(paddings(node), node.inputs[0].shape, strict=True)
    return tuple(slice(before, before + size) for (before, _), size in pairs)


def _pad_shape(node: Node, x: Tensor, _: Tensor, value: Tensor | None = None) -> Shape:
    require_same_type(x, node.outputs[0], value or x)
    require(value is None or value.size == 1, "its padding value is not a scalar")
    if zero_of(node.outputs[0]):
        require_real(node.outputs[0])
    return tuple(size + sum(pair) for size, pair in zip(x.shape, paddings(node), strict=True))


@operator("PAD", "PADV2", shape=_pad_shape)
def pad(node: Node, x: np.ndarray, _: np.ndarray, value: np.ndarray | None = None) -> np.ndarray:
    output = node.outputs[0]
    padded = np.full(output.shape, zero_of(output) if value is None else value.item(), x.dtype)
    padded[interior(node)] = x
    return padded


def _mirror_shape(node: Node, x: Tensor, amounts: Tensor) -> Shape:
    shape, edge = _pad_shape(node, x, amounts), node.options["mode"] == "REFLECT"
    fits = all(
        max(pair) <= max(n - edge, 0) for n, pair in zip(x.shape, paddings(node), strict=True)
    )
    require(fits, f"its padding is larger than {describe(x)}")
    return shape


@operator("MIRROR_PAD", shape=_mirror_shape)
def mirror_pad(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    return np.pad(x, paddings(node), node.options["mode"].lower()) if x.ndim else x
