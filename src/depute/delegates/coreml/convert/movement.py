"""Copies, as slices, padding and concatenation in the order of axes that their sources have."""

from collections import defaultdict
from collections.abc import Sequence

from depute.delegates.coreml.convert.epilogue import broadcast, finish
from depute.delegates.coreml.convert.layout import View, common_order
from depute.delegates.coreml.convert.scope import NO_INT64, Scope
from depute.delegates.coreml.program import FLOATS, MAX_INT, Program, Value, constant
from depute.lower import Unsupported
from depute.lower.expression import RESULT, stored_in
from depute.lower.primitives import Copy, Piece
from depute.model import Shape
from depute.ops.helpers.quantized import same_grid
from depute.ops.helpers.window import Region


def copy(scope: Scope, primitive: Copy) -> None:
    program, output = scope.program, primitive.output
    places = [_ranges(piece.put, output.shape) for piece in primitive.pieces]
    views = [
        _source(scope, piece).reshaped(program, [*map(len, place)])
        for piece, place in zip(primitive.pieces, places, strict=True)
    ]
    whole = views[0]
    if whole.shape != output.shape:
        order = common_order(views, len(output.shape))
        parts = [
            ([place[axis].start for axis in order], view.laid(program, order))
            for place, view in zip(places, views, strict=True)
        ]
        if primitive.fill is None:
            value = _joined(program, parts, 0)
        else:
            value = _padded(program, *parts[0], [output.shape[a] for a in order], primitive.fill)
        whole = View(value, output.shape, order)
    if all(same_grid(piece.source, output) for piece in primitive.pieces):
        scope.write(output, whole)
    else:
        finish(scope, output, stored_in(output, RESULT), whole)


def take(program: Program, view: View, region: Region) -> View:
    ranges = _ranges(region, view.shape)
    if ranges == _ranges((), view.shape):
        return view
    stored = [ranges[axis] for axis in view.order]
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
    return View(x, tuple(map(len, ranges)), view.order)


def _ranges(region: Region, shape: Shape) -> list[range]:
    parts = *region, *[slice(None)] * (len(shape) - len(region))
    return [range(size)[part] for size, part in zip(shape, parts, strict=True)]


def _source(scope: Scope, piece: Piece) -> View:
    view = take(scope.program, scope.read(piece.source), piece.take)
    return view if piece.order is None else view.transposed(piece.order)


def _joined(program: Program, parts: Sequence[tuple[list[int], Value]], axis: int) -> Value:
    """The parts form a grid. Each comes with where it starts."""
    if len(parts) == 1:
        return parts[0][1]
    rows = defaultdict(list)
    for starts, value in parts:
        rows[starts[axis]].append((starts, value))
    return program.concat([_joined(program, rows[at], axis + 1) for at in sorted(rows)], axis)


def _padded(program: Program, starts: list[int], x: Value, shape: list[int], fill: float) -> Value:
    edges = [
        (at, whole - size - at) for at, whole, size in zip(starts, shape, x.shape, strict=True)
    ]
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
