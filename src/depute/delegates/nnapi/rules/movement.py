"""Rules for operators that only move values."""

from collections.abc import Sequence

from depute.delegates.nnapi.builder import Builder, fuse_code, rule
from depute.delegates.nnapi.graph import Operand
from depute.model import Node
from depute.ops.helpers.checks import constant, require
from depute.ops.helpers.window import Region, ranges
from depute.ops.movement.gathering import gather_axes
from depute.ops.movement.joining import join_axis, paddings
from depute.ops.movement.reshaping import batch_blocks, permutation, reversed_region
from depute.ops.movement.slicing import parts, sliced_input


@rule("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "READ_VARIABLE", "ASSIGN_VARIABLE")
def reshape(b: Builder, node: Node) -> Operand:
    return b.input()


@rule("TRANSPOSE")
def transpose(b: Builder, node: Node) -> Operand:
    return b.emit(node.op, b.input(), permutation(node) or (0,), shape=b.output.shape)


@rule("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK")
def take_parts(b: Builder, node: Node) -> list[Operand]:
    x = b.input(sliced_input(node))
    return [_slice(b, x, region) for region, _ in parts(node)]


@rule("REVERSE_V2")
def reverse(b: Builder, node: Node) -> Operand:
    return _slice(b, b.input(), reversed_region(node))


def _slice(b: Builder, x: Operand, region: Region) -> Operand:
    """STRIDED_SLICE is the oldest way to slice, so the most drivers have it."""
    taken = ranges(x.shape, region)
    require(all(taken), "an output is empty")
    begins, strides = [each[0] for each in taken], [each.step if each[1:] else 1 for each in taken]
    ends = [each[-1] + (1 if step > 0 else -1) for each, step in zip(taken, strides, strict=True)]
    to_the_front = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    shape = [len(each) for each in taken]
    return b.emit("STRIDED_SLICE", x, begins, ends, strides, 0, to_the_front, 0, shape=shape)


@rule("CONCATENATION", "PACK")
def join(b: Builder, node: Node) -> Operand:
    y, axis, pieces = b.output, join_axis(node), [b.operand(tensor) for tensor in node.inputs]
    require(not fuse_code(node), "it has a fused activation")
    if node.op == "PACK":
        require(all(x.grid == y.grid for x in pieces), "its scales or zero points differ")
        pieces = [b.reshape(x, (*y.shape[:axis], 1, *y.shape[axis + 1 :])) for x in pieces]
    elif b.level < 29:
        pieces = [b.regrid(x, y.grid) for x in pieces]
    return _joined(b, pieces, axis, y)


def _joined(b: Builder, pieces: Sequence[Operand], axis: int, like: Operand) -> Operand:
    if len(pieces) == 1:
        return b.regrid(pieces[0], like.grid)
    shape = list(pieces[0].shape)
    shape[axis] = sum(x.shape[axis] for x in pieces)
    return b.emit("CONCATENATION", pieces[0], *pieces[1:], axis, shape=shape, grid=like.grid)


@rule("PAD", "PADV2")
def pad(b: Builder, node: Node) -> Operand:
    x, amounts, shape = b.input(), paddings(node) or [[0, 0]], b.output.shape
    if node.operand(2) is None:
        return b.emit("PAD", x, amounts, shape=shape)
    value = b.input(2).data
    require(value is not None, "its padding value is computed at run time")
    assert value is not None
    return b.emit("PAD_V2", x, amounts, value.item(), shape=shape)


@rule("MIRROR_PAD")
def mirror_pad(b: Builder, node: Node) -> Operand:
    x, skipped = b.input(), int(node.options["mode"] == "REFLECT")
    for axis, (before, after) in enumerate(paddings(node)):
        whole, pieces = [slice(None)] * axis, [x]
        if before:
            front = slice(before + skipped - 1, 0 if skipped else None, -1)
            pieces.insert(0, _slice(b, x, (*whole, front)))
        if after:
            pieces.append(_slice(b, x, (*whole, slice(-1 - skipped, -1 - skipped - after, -1))))
        x = _joined(b, pieces, axis, x)
    return x


@rule("TILE")
def tile(b: Builder, node: Node) -> Operand:
    x, shape = b.input(), b.output.shape
    multiples = [whole // part for whole, part in zip(shape, x.shape, strict=True)]
    return b.emit(node.op, x, multiples, shape=shape)


@rule("GATHER")
def gather(b: Builder, node: Node) -> Operand:
    """Only with constant indices, since a driver need not notice one that is out of range."""
    x, (axis, batch_axes), indices = b.input(), gather_axes(node), constant(node.inputs[1], "index")
    require(not batch_axes, "it has batch axes")
    require(((indices >= 0) & (indices < x.shape[axis])).all(), "an index is out of range")
    shape = *x.shape[:axis], indices.size, *x.shape[axis + 1 :]
    return b.emit(node.op, x, axis, indices.ravel().tolist(), shape=shape)


@rule("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def depth_blocks(b: Builder, node: Node) -> Operand:
    return b.emit(node.op, b.input(), node.options["block_size"], shape=b.output.shape)


@rule("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def space_blocks(b: Builder, node: Node) -> Operand:
    x, shape, (sizes, edges) = b.input(), b.output.shape, batch_blocks(node)
    require(len(sizes) == len(shape) - 2 <= 2, "it is not on an image or a sequence")
    if len(sizes) == 1:  # a sequence is an image of one column
        x, shape = b.reshape(x, (*x.shape[:2], 1, x.shape[2])), (*shape[:2], 1, shape[2])
        sizes, edges = [*sizes, 1], [*edges, [0, 0]]
    if node.op == "SPACE_TO_BATCH_ND":
        return b.emit(node.op, x, sizes, edges, shape=shape)
    uncropped = shape[0], x.shape[1] * sizes[0], x.shape[2] * sizes[1], shape[3]
    x = b.emit(node.op, x, sizes, shape=uncropped)
    if uncropped == shape:
        return x
    rows, columns = (slice(edges[i][0], edges[i][0] + shape[1 + i]) for i in (0, 1))
    return _slice(b, x, (slice(None), rows, columns))
