"""Indices that are data. Core ML does not check them, so each is held inside its axis first."""

import math
from collections.abc import Sequence

import numpy as np

from depute.delegates.coreml.convert.epilogue import select
from depute.delegates.coreml.convert.layout import View
from depute.delegates.coreml.convert.scope import Scope
from depute.delegates.coreml.program import Constant, Program, Value, constant
from depute.lower import Unsupported
from depute.lower import primitives as p
from depute.lower.strided import dense_strides
from depute.model import Tensor


def gather(scope: Scope, layer: p.Gather) -> View:
    program, (batch, outer, *sizes, inner) = scope.program, layer.input.shape
    count = layer.indices.shape[1]
    indices = _inside(scope, layer.indices, [size - 1 for size in sizes], layer.message)
    strides = dense_strides(tuple(sizes))
    if isinstance(indices, Constant):
        indices = indices.holding(indices.data @ strides)
    elif len(sizes) > 1:
        offsets = program.binary("mul", indices, constant(strides, "int32"))
        indices = program.on("reduce_sum", offsets, (batch, count), axes=(2,), keep_dims=False)
    shape = batch, outer, math.prod(sizes), inner
    table = scope.read(layer.input).reshaped(program, shape).laid(program, range(4))
    value = program.on(
        "gather",
        _as_number(program, table),
        layer.output.shape,
        indices=program.reshape(indices, (batch, count)[batch == 1 :]),
        axis=2,
        batch_dims=int(batch > 1),
    )
    return View.plain(value, value.shape)


def take_slice(scope: Scope, layer: p.Slice) -> View:
    shape = layer.output.shape
    last = [whole - size for whole, size in zip(layer.input.shape, shape, strict=True)]
    begin = _inside(scope, layer.start, last, layer.message)
    x = scope.read(layer.input).laid(scope.program, range(len(shape)))
    return View.plain(scope.program.on("slice_by_size", x, shape, begin=begin, size=shape), shape)


def update_slice(scope: Scope, primitive: p.UpdateSlice) -> None:
    """The update is stretched to the whole, an axis at a time, and chosen where it belongs."""
    program, shape = scope.program, primitive.input.shape
    x, update = (
        _as_number(program, scope.read(tensor).laid(program, range(len(shape))))
        for tensor in (primitive.input, primitive.update)
    )
    last = [whole - size for whole, size in zip(shape, primitive.update.shape, strict=True)]
    checked = [] if primitive.checked_axis is None else [primitive.checked_axis]
    start = _inside(scope, primitive.start, last, primitive.message, checked)
    belongs = None
    for axis in (axis for axis, room in enumerate(last) if room):
        first = program.on("slice_by_size", start, [1], begin=(axis,), size=(1,))
        offsets = program.binary("sub", constant(np.arange(shape[axis]), "int32"), first)
        held = _held(program, offsets, [update.shape[axis] - 1])
        stretched = *update.shape[:axis], shape[axis], *update.shape[axis + 1 :]
        update = program.on("gather", update, stretched, indices=held, axis=axis)
        along = [size if each == axis else 1 for each, size in enumerate(shape)]
        here = program.reshape(program.binary("equal", offsets, held, "bool"), along)
        belongs = program.binary("logical_and", belongs, here) if belongs else here
    value = select(program, belongs, update, x) if belongs else update
    scope.write(primitive.output, View.plain(value, shape))


def _as_number(program: Program, x: Value) -> Value:
    return program.cast(x, "int32") if x.type == "bool" else x


def _held(program: Program, indices: Value, last: Sequence[int]) -> Value:
    if isinstance(indices, Constant):
        return indices.holding(np.clip(indices.data, 0, last))
    raised = program.binary("maximum", indices, constant([0], "int32"))
    return program.binary("minimum", raised, constant(last, "int32"))


def _inside(
    scope: Scope,
    tensor: Tensor,
    last: Sequence[int],
    message: str,
    checked: Sequence[int] | None = None,
) -> Value:
    """`last` has a limit for each place on the last axis. Only `checked` places can be at fault."""
    program = scope.program
    if not last:
        raise Unsupported("it has no indices")
    indices = scope.read(tensor, as_index=True).laid(program, range(len(tensor.shape)))
    held = _held(program, indices, last)
    counts = np.array([checked is None or place in checked for place in range(len(last))])
    if isinstance(indices, Constant) and isinstance(held, Constant):
        if ((indices.data != held.data) & counts).any():
            raise Unsupported("a constant index is out of range")
    elif counts.any():
        moved = program.cast(program.binary("not_equal", indices, held, "bool"), "int32")
        moved = moved if counts.all() else program.binary("mul", moved, constant(counts, "int32"))
        flat = program.reshape(moved, [tensor.size])
        fault = program.on("reduce_max", flat, [1], axes=(0,), keep_dims=True)
        scope.faults.append((fault, message))
    return held
