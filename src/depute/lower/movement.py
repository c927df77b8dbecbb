"""Schedules the primitives that only move data, on any back end's workspace."""

from depute.lower.expression import Result, stored_in, value_type
from depute.lower.placement import fills, moves
from depute.lower.primitives import Copy, Reshape, UpdateSlice
from depute.lower.workspace import BaseWorkspace


def reshape(w: BaseWorkspace, layer: Reshape) -> None:
    """The output is an alias of the input, unless it has a buffer already."""
    output = layer.output
    source = w.dense(layer.input).reshaped(output.shape)
    if output in w.stored:
        w.move(output, source, w.view(output))
    else:
        w.alias(output, source)


def copy(w: BaseWorkspace, layer: Copy) -> None:
    target = w.output(layer.output)
    for part, value in fills(layer, target):
        w.fill(part, value)
    for source, part in moves(layer, target, w.view, w.places):
        w.move(layer.output, source, part)


def update(w: BaseWorkspace, layer: UpdateSlice) -> None:
    output, target, axis = layer.output, w.output(layer.output), layer.checked_axis
    w.move(output, w.view(layer.input), target)
    faults = {} if axis is None else {axis: w.fault(layer.message)}
    w.write_slice(layer, faults, target, stored_in(output, Result(value_type(output))))
