"""Primitives that only move data.

Copies are slices, pads and concatenations, since Metal cannot scatter 64-bit values. MLX checks no
index that is data, so each is clamped to its axis, and those functions also return whether one was.
"""

import math

import mlx.core as mx
import numpy as np

from depute.delegates.metal.arithmetic import cast, clip, each, uploaded
from depute.lower.strided import dense_strides
from depute.model import Shape
from depute.ops.helpers.window import Region, ranges


def taken(x: mx.array, region: Region) -> mx.array:
    return x[tuple(map(_as_slice, ranges(x.shape, region)))] if region else x


def padded(piece: tuple[list[range], mx.array], shape: Shape, fill: mx.array) -> mx.array:
    place, values = piece
    edges = [(part.start, size - part.stop) for part, size in zip(place, shape, strict=True)]
    return mx.pad(values, edges, constant_values=fill) if edges else values


def gather(table: mx.array, indices: mx.array) -> tuple[mx.array, mx.array]:
    batches, outer, *sizes, inner = table.shape
    held, moved = _inside(indices, np.subtract(sizes, 1))
    strides = uploaded(np.array(dense_strides(tuple(sizes)), np.int32))
    firsts = uploaded(np.arange(batches, dtype=np.int32)[:, None] * np.int32(math.prod(sizes)))
    flat = each(mx.add, mx.sum(each(mx.multiply, held, strides), -1), firsts)
    rows = mx.swapaxes(table, 0, 1).reshape(outer, -1, inner)
    return mx.swapaxes(mx.take(rows, flat, 1), 0, 1), mx.any(moved)


def take_slice(x: mx.array, start: mx.array, shape: Shape) -> tuple[mx.array, mx.array]:
    held, moved = _inside(start, np.subtract(x.shape, shape))
    return mx.slice(x, held, range(x.ndim), shape), mx.any(moved)


def update_slice(x: mx.array, update: mx.array, start: mx.array) -> tuple[mx.array, mx.array]:
    """Whether the start moved is given for each axis."""
    held, moved = _inside(start, np.subtract(x.shape, update.shape))
    return mx.slice_update(x, update, held, range(x.ndim)), moved


def _inside(indices: mx.array, lasts: np.ndarray) -> tuple[mx.array, mx.array]:
    held = clip(indices, 0, cast(uploaded(lasts.astype(np.int32)), indices.dtype))
    return cast(held, mx.int32), each(mx.not_equal, held, indices)


def _as_slice(part: range) -> slice:
    """With no number beyond the axis, since MLX holds them in 32 bits."""
    step = part.step if len(part) > 1 else 1
    stop = part[-1] + (1 if step > 0 else -1)
    return slice(part.start, stop if stop >= 0 else None, step)
