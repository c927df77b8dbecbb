"""Copies, as slices, padding and concatenation in the order of axes that their sources have."""

from depute.delegates.coreml.convert.epilogue import broadcast, finish
from depute.delegates.coreml.convert.layout import View, common_order
from depute.delegates.coreml.convert.scope import NO_INT64, Scope
from depute.delegates.coreml.program import FLOATS, MAX_INT, Program, Value, constant
from depute.lower import Unsupported
from depute.lower.expression import RESULT, stored_in
from depute.lower.placement import joined
from depute.lower.primitives import Copy, Piece
from depute.ops.helpers.quantized import same_grid
from depute.ops.helpers.window import Region, ranges


def copy(scope: Scope, primitive: Copy) -> None:
    program, output = scope.program, primitive.output
    places = [ranges(output.shape, piece.put) for piece in primitive.pieces]
    views = [
        _source(scope, piece).reshaped(program, [*map(len, place)])
        for piece, place in zip(primitive.pieces, places, strict=True)
    ]
    whole = views[0]
    if whole.shape != output.shape:
        order = common_order(views, len(output.shape))
        parts = [
            ([place[axis] for axis in order], view.laid(program, order))
            for place, view in zip(places, views, strict=True)
        ]
        if primitive.fill is None:
            value = joined(parts, program.concat)
        else:
            value = _padded(program, *parts[0], [output.shape[a] for a in order], primitive.fill)
        whole = View(value, output.shape, order)
    if all(same_grid(piece.source, output) for piece in primitive.pieces):
        scope.write(output, whole)
    else:
        finish(scope, output, stored_in(output, RESULT), whole)


def take(program: Program, view: View, region: Region) -> View:
    taken = ranges(view.shape, region)
    if taken == ranges(view.shape, ()):
        return view
    stored = [taken[axis] for axis in view.order]
    rising = [r[:: 1 if r.step > 0 else -1] for r in stored]
    x = view.laid(program)
    if (shape := tuple(map(len, stored))) != x.shape:
        x = program.on(
            "slice_by_index",
            x,
            shape,
            begin=tuple(r[0] for r in rising),
            end=tuple(r[-1] + 1 for r in rising),
            stride=tuple(r.step if len(r) > 1 else 1 for r in rising),
        )
    if backward := tuple(axis for axis, r in enumerate(stored) if r.step < 0 and len(r) > 1):
        x = program.on("reverse", x, axes=backward)
    return View(x, tuple(map(len, taken)), view.order)


def _source(scope: Scope, piece: Piece) -> View:
    view = take(scope.program, scope.read(piece.source), piece.take)
    return view if piece.order is None else view.transposed(piece.order)


def _padded(program: Program, place: list[range], x: Value, shape: list[int], fill: float) -> Value:
    edges = [(part.start, size - part.stop) for part, size in zip(place, shape, strict=True)]
    if x.type in FLOATS:
        pad = tuple(count for pair in edges for count in pair)
        return program.on("pad", x, shape, pad=pad, constant_val=constant(fill, x.type))
    if not -MAX_INT - 1 <= fill <= MAX_INT:
        raise Unsupported(NO_INT64)
    one, ones = constant([fill], x.type), [1] * len(shape)  # Core ML pads only floats
    for axis, (before, after) in enumerate(edges):
        low, high = (
            [broadcast(program, program.reshape(one, ones), ones, sizes)] if sizes[axis] else []
            for sizes in ([*x.shape[:axis], n, *x.shape[axis + 1 :]] for n in (before, after))
        )
        x = program.concat([*low, x, *high], axis)
    return x
