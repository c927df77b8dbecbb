"""Operators that only move data, to places that are known beforehand."""

from itertools import product

import numpy as np

from depute.lower.builder import Builder, Unsupported, like, require_one_grid, rule
from depute.lower.expression import Const, load
from depute.lower.primitives import Copy, Piece, Reshape
from depute.model import Node, Shape, Tensor
from depute.ops.helpers.quantized import activation_of
from depute.ops.movement import joining, reshaping, slicing

_MAX_MIRRORED_AXES = 4


def _moved(node: Node, position: int = 0) -> tuple[Tensor, Tensor]:
    """(input, first output)"""
    require_one_grid(node.inputs[position], *node.outputs)
    return node.inputs[position], node.outputs[0]


def _shuffle(b: Builder, x: Tensor, shape: Shape, order: Shape, into: Tensor) -> None:
    moved = tuple(shape[axis] for axis in order)
    b.reshaping(into, moved, lambda made: b.transpose(b.reshape(x, shape), order, made))


@rule("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "READ_VARIABLE", "ASSIGN_VARIABLE")
def _reshape(b: Builder, node: Node) -> None:
    x, output = _moved(node)
    b.add(Reshape(output, x))


@rule("TRANSPOSE")
def _transpose(b: Builder, node: Node) -> None:
    x, output = _moved(node)
    b.transpose(x, reshaping.permutation(node), output)


@rule("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _move_blocks(b: Builder, node: Node) -> None:
    x, output = _moved(node)
    _shuffle(b, x, reshaping.blocked_shape(node), reshaping.BLOCK_ORDER, output)


@rule("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _move_batches(b: Builder, node: Node) -> None:
    (x, output), (sizes, edges) = _moved(node), reshaping.batch_blocks(node)
    spatial, batched = (x, output) if node.op == "SPACE_TO_BATCH_ND" else (output, x)
    shape, order = reshaping.batch_block_layout(sizes, batched.shape)
    edges = [[0, 0], *edges, *[[0, 0]] * (len(x.shape) - len(edges) - 1)]
    inside = tuple(slice(low, low + n) for n, (low, _) in zip(spatial.shape, edges, strict=True))
    whole = like(x, [n + sum(pair) for n, pair in zip(spatial.shape, edges, strict=True)])
    if spatial is x:
        b.add(Copy(whole, (Piece(x, put=inside),), fill=0))
        _shuffle(
            b, whole, tuple(shape[a] for a in order), tuple(np.argsort(order).tolist()), output
        )
    else:
        _shuffle(b, x, shape, order, whole)
        b.take(whole, inside, output)


@rule("REVERSE_V2")
def _reverse(b: Builder, node: Node) -> None:
    x, output = _moved(node)
    b.take(x, reshaping.reversed_region(node), output)


@rule("SPLIT", "SPLIT_V", "UNPACK")
def take_parts(b: Builder, node: Node) -> None:
    x, _ = _moved(node, slicing.sliced_input(node))
    for output, (region, _) in zip(node.outputs, slicing.parts(node), strict=True):
        b.take(x, region, output)


@rule("CONCATENATION", "PACK")
def _join(b: Builder, node: Node) -> None:
    output, axis, start, pieces = node.outputs[0], joining.join_axis(node), 0, []
    if node.op == "PACK":
        require_one_grid(output, *node.inputs)
    for x in (tensor for tensor in node.inputs if tensor.size):
        size = 1 if node.op == "PACK" else x.shape[axis]
        pieces.append(Piece(x, put=slicing.along(axis, start, size)))
        start += size
    if activation_of(node) == "NONE":
        b.add(Copy(output, tuple(pieces)))
    else:
        b.finish(node, load(b.add(Copy(like(output, output.shape), tuple(pieces)))))


@rule("PAD", "PADV2")
def _pad(b: Builder, node: Node) -> None:
    (x, output), value = _moved(node), node.operand(2)
    require_one_grid(x, value or x)
    fill = load(value) if value else Const(0)
    if not isinstance(fill, Const):
        raise Unsupported("its padding value is computed at run time")
    b.add(Copy(output, (Piece(x, put=joining.interior(node)),), fill.value))


@rule("MIRROR_PAD")
def _mirror_pad(b: Builder, node: Node) -> None:
    (x, output), edge = _moved(node), int(node.options["mode"] == "REFLECT")
    axes = []
    for n, (before, after) in zip(x.shape, joining.paddings(node), strict=True):
        parts = [
            (slice(before - 1 + edge - n, edge - 1 - n, -1), slice(0, before)),
            (slice(None), slice(before, before + n)),
            (slice(-1 - edge, -1 - edge - after, -1), slice(before + n, before + n + after)),
        ]
        axes.append([(take, put) for take, put in parts if put.start < put.stop])
    if sum(len(parts) > 1 for parts in axes) > _MAX_MIRRORED_AXES:
        raise Unsupported(f"it pads more than {_MAX_MIRRORED_AXES} axes")
    pieces = (
        Piece(x, tuple(take for take, _ in parts), put=tuple(put for _, put in parts))
        for parts in product(*axes)
    )
    b.add(Copy(output, tuple(pieces)))


@rule("BROADCAST_TO", "FILL")
def _broadcast(b: Builder, node: Node) -> None:
    x, output = _moved(node, int(node.op == "FILL"))
    b.map(load(b.reshape(x, ()) if node.op == "FILL" else x), output)


@rule("TILE")
def _tile(b: Builder, node: Node) -> None:
    x, output = _moved(node)
    pairs = [(whole // size, size) for whole, size in zip(output.shape, x.shape, strict=True)]
    spaced = load(b.reshape(x, [n for _, size in pairs for n in (1, size)]))
    b.reshaping(output, tuple(n for pair in pairs for n in pair), lambda made: b.map(spaced, made))
