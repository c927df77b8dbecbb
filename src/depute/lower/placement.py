"""Where the parts of a copy lie, so that a back end can do without the copy itself."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from depute.lower.expression import Const, Expr, stored_in, value_type
from depute.lower.primitives import Computed, Copy, Primitive, count_reads
from depute.lower.strided import S
from depute.model import Tensor
from depute.ops.helpers.quantized import same_grid
from depute.ops.helpers.window import Region

T = TypeVar("T")


def choose_places(
    primitives: Sequence[Primitive], kept: Sequence[Tensor]
) -> dict[Tensor, tuple[Tensor, Region]]:
    """The tensors that are only copied into a larger one, and so can be made right there."""
    readers = count_reads(primitives, kept)
    made = {p.output for p in primitives if isinstance(p, Computed | Copy)}
    places = {}
    for copy in (primitive for primitive in primitives if isinstance(primitive, Copy)):
        for piece in (piece for piece in copy.pieces if not piece.take and piece.order is None):
            source, whole = piece.source, copy.output
            is_only_copied = source in made and readers[source] == 1
            is_alike = len(source.shape) == len(whole.shape) and same_grid(source, whole)
            if is_only_copied and is_alike:
                places[source] = whole, piece.put
    return places


def fills(copy: Copy, target: S) -> Iterator[tuple[S, Expr]]:
    """The parts of the target that no piece covers, each with its value."""
    if copy.fill is not None:
        value = stored_in(copy.output, Const(copy.fill, value_type(copy.output)))
        yield from ((target[part], value) for part in _around(copy.pieces[0].put, target.shape))


def moves(
    copy: Copy, target: S, view: Callable[[Tensor], S], placed: Collection[Tensor]
) -> Iterator[tuple[S, S]]:
    """(from, to) for each piece that was not made in its place."""
    for piece in copy.pieces:
        if piece.source not in placed:
            source = view(piece.source)[piece.take]
            source = source if piece.order is None else source.transposed(piece.order)
            yield source, target[piece.put]


def joined(
    pieces: Sequence[tuple[list[range], T]], concatenate: Callable[[list[T], int], T], axis: int = 0
) -> T:
    """Concatenates the cells of a grid. Each comes with the range that it fills along each axis."""
    if len(pieces) == 1:
        return pieces[0][1]
    rows = defaultdict(list)
    for place, value in pieces:
        rows[place[axis].start].append((place, value))
    return concatenate([joined(rows[at], concatenate, axis + 1) for at in sorted(rows)], axis)


def _around(inside: Region, shape: Sequence[int]) -> Iterator[Region]:
    """Regions that together cover all but `inside`."""
    for axis, (part, size) in enumerate(zip(inside, shape, strict=True)):
        for start, stop in ((0, part.start), (part.stop, size)):
            if start < stop:
                yield (*inside[:axis], slice(start, stop))
