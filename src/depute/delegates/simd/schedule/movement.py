"""Primitives that only move data."""

from depute.delegates.simd.emit.epilogue import Epilogue
from depute.delegates.simd.kernels.elementwise import elementwise
from depute.delegates.simd.kernels.indexed import update_slice
from depute.delegates.simd.schedule.layout import Stored
from depute.delegates.simd.schedule.workspace import Workspace
from depute.lower import primitives as p
from depute.lower.expression import Result, stored_in, value_type
from depute.lower.placement import fills, moves


def reshape(w: Workspace, layer: p.Reshape) -> None:
    output = layer.output
    source = w.dense(layer.input).reshaped(output.shape)
    if output in w.stored:
        w.move(output, source, w.view(output))
    else:
        w.stored[output] = Stored(source)


def copy(w: Workspace, layer: p.Copy) -> None:
    target = w.output(layer.output)
    for part, value in fills(layer, target):
        w.emit(elementwise, Epilogue(part, value))
    for source, part in moves(layer, target, w.view, w.places):
        w.move(layer.output, source, part)


def update(w: Workspace, layer: p.UpdateSlice) -> None:
    output, target = layer.output, w.output(layer.output)
    w.move(output, w.view(layer.input), target)
    axis, start = layer.checked_axis, w.view(layer.start)
    faults = {} if axis is None else {axis: w.fault(layer.message)}
    epilogue = Epilogue(target, stored_in(output, Result(value_type(output))), {})
    w.emit(update_slice, w.view(layer.update), start, faults, epilogue)
