"""Copies, as slices, pads and concatenations. Metal cannot scatter 64-bit values."""

from collections.abc import Sequence
from itertools import groupby

import mlx.core as mx

from depute.model import Shape
from depute.ops.helpers.window import Region

# The ranges that a piece fills along each axis, and its values.
Placed = tuple[list[range], mx.array]


def ranges(shape: Shape, region: Region) -> list[range]:
    parts = [*region, *[slice(None)] * (len(shape) - len(region))]
    return [range(size)[part] for size, part in zip(shape, parts, strict=True)]


def taken(x: mx.array, region: Region) -> mx.array:
    return x[tuple(map(_as_slice, ranges(x.shape, region)))] if region else x


def padded(piece: Placed, shape: Shape, fill: mx.array) -> mx.array:
    place, values = piece
    edges = [(part.start, size - part.stop) for part, size in zip(place, shape, strict=True)]
    return mx.pad(values, edges, constant_values=fill) if edges else values


def joined(pieces: Sequence[Placed], axis: int = 0) -> mx.array:
    """The pieces are the cells of a grid."""
    if len(pieces) == 1:
        return pieces[0][1]

    def start(piece: Placed) -> int:
        return piece[0][axis].start

    rows = [joined([*row], axis + 1) for _, row in groupby(sorted(pieces, key=start), start)]
    return mx.concatenate(rows, axis)


def _as_slice(part: range) -> slice:
    """With no number beyond the axis, since MLX holds them in 32 bits."""
    step = part.step if len(part) > 1 else 1
    stop = part[-1] + (1 if step > 0 else -1)
    return slice(part.start, stop if stop >= 0 else None, step)
