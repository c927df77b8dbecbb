"""The two halves of a Winograd convolution. Between them, a block of tiles is [point, tile, depth].

A tile that hangs over the image's edge reads the edge again. Its surplus outputs are written to
the edge as well, before the outputs that belong there.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from depute.delegates.simd.emit.epilogue import Epilogue
from depute.delegates.simd.emit.kernel import Kernel, Span
from depute.delegates.simd.ir import Int, Vec, element_of, unravel
from depute.delegates.simd.kernels.product import Product, real_result, words_in
from depute.delegates.simd.plan.tiling import panel_width
from depute.delegates.simd.plan.weights import Filters
from depute.delegates.simd.plan.winograd import Axis, Method
from depute.delegates.simd.view import Buffer, View
from depute.lower.strided import dense_strides

# Floats are added up in runs of this many, since a long sum's rounding would be magnified.
_SHORT_SUM = 32


def to_points(k: Kernel, image: View, method: Method, points: View) -> None:
    """`image` includes its padding. A unit is a tile, counting through all the blocks."""
    depth, element = image.shape[3], element_of(image.dtype)
    width = min(depth, k.lanes * 4 // image.dtype.itemsize)
    with k.shared(method.blocks * method.block) as (number,):
        n, ys, xs = _covered(k, method, number, image, lambda axis: axis.points)
        with k.tiles(depth, width) as (_, channel):
            tile = [
                [k.load(k.locate(image, (n, y, x, channel)), element, width) for x in xs]
                for y in ys
            ]
            found = _both_ways(tile, method, _at_points)
            for point, value in enumerate(found):
                k.store(value, k.locate(points, (point, divmod(number, method.block)[1], channel)))


def from_points(
    k: Kernel, points: View, method: Method, filters: Filters, epilogue: Epilogue
) -> None:
    """A unit is one panel of one block. Its products are [tile, point, channel]."""
    (*_, depth), channels, is_float = points.shape, len(filters.weights), points.dtype.kind == "f"
    width, element = panel_width(k.isa, points.dtype, channels), "float" if is_float else "i32"
    mixing = tuple(map(tuple, method.to_weights.tolist()))
    panels = filters.panels(k.isa, points.dtype, depth, width, mixing=mixing)
    shape, turns = (method.block, method.points, panels.shape[2]), method.block // method.abreast
    buffer = Buffer(math.prod(shape) * 4, is_private=True)
    products, spans = View(buffer, panels.dtype, shape, dense_strides(shape)), k.spans(0, width)

    with k.shared(method.blocks, panels.shape[0]) as (block, panel):
        with k.loops([method.points, turns]) as (point, turn):
            tiles = [turn * method.abreast + i for i in range(method.abreast)]
            first_step, sources = point * words_in(points, depth), [(point, t) for t in tiles]
            product = Product(k, points, sources, panels, [panel], first_step, (turn, turns))
            zeros = [k.literal(0, element, k.lanes)] * (len(tiles) * len(spans))
            made = iter(product.added_to(zeros, _SHORT_SUM if is_float else 0))
            for tile in tiles:
                for span in spans:
                    k.store(next(made), k.locate(products, (tile, point, span.start)))

        with k.loop(method.block) as tile:
            number = block * method.block + tile
            n, ys, xs = _covered(k, method, number, epilogue.output, lambda axis: axis.outputs)
            with k.tiles(width, k.lanes) as (_, lane):
                span = Span(k.tile_start(panel, channels, width) + lane, min(width, k.lanes))
                at = (k.locate(products, (tile, p, lane)) for p in range(method.points))
                found = _in_rows([k.reload(a, element, k.lanes) for a in at], method.columns.points)
                sums = _both_ways(found, method, _interpolated)
                bias = k.per_channel(filters.bias, span.start)
                results = [
                    real_result(k, filters, points, _less_excess(s, method) + bias) for s in sums
                ]
                places = [span.at(n, y, x) for y in ys for x in xs]
                epilogue.write(k, places[::-1], results[::-1])


def _covered(
    k: Kernel, method: Method, number: Int, image: View, extent: Callable[[Axis], int]
) -> tuple[Int, list[Int], list[Int]]:
    """The image, rows and columns of a tile. The last block repeats the last tile to fill up."""
    tiles = math.prod(method.grid)
    n, *position = unravel(
        method.grid, k.least(number, tiles - 1) if tiles % method.block else number
    )

    def along(axis: Axis, tile: Int, count: int, size: int) -> list[Int]:
        inside = size - (count - 1) * axis.outputs  # of the last tile
        cells = (tile * axis.outputs + i for i in range(extent(axis)))
        return [cell if i < inside else k.least(cell, size - 1) for i, cell in enumerate(cells)]

    ys, xs = map(along, (method.rows, method.columns), position, method.grid[1:], image.shape[1:])
    return n, ys, xs


def _in_rows(values: Sequence[Vec], length: int) -> list[Sequence[Vec]]:
    return [values[i : i + length] for i in range(0, len(values), length)]


def _both_ways(
    tile: Sequence[Sequence[Vec]],
    method: Method,
    transform: Callable[[Axis, Sequence[Vec]], list[Vec]],
) -> list[Vec]:
    columns = [transform(method.rows, column) for column in zip(*tile, strict=True)]
    return [v for row in zip(*columns, strict=True) for v in transform(method.columns, row)]


# Points come with both signs, so rows share their parts, and a `Function` emits each part once.


def _at_points(axis: Axis, inputs: Sequence[Vec]) -> list[Vec]:
    even_and_odd = [range(first, axis.points, 2) for first in (0, 1)]
    return [_combined(row, inputs, even_and_odd) for row in axis.to_points]


def _interpolated(axis: Axis, products: Sequence[Vec]) -> list[Vec]:
    pairs = [range(max(i, 0), min(i + 2, axis.points)) for i in range(-1, axis.points, 2)]
    return [_combined(row, products, pairs) for row in axis.to_outputs]


def _combined(row: np.ndarray, values: Sequence[Vec], parts: Sequence[range]) -> Vec:
    terms = []
    for part in parts:
        if used := [i for i in part if row[i]]:
            factor = row[used[-1]]
            if not values[0].is_float:
                factor = math.copysign(math.gcd(*(int(row[i]) for i in used)), factor)
            terms.append((factor, _sum([(row[i] / factor, values[i]) for i in used])))
    return _sum(terms)


def _sum(terms: Sequence[tuple[float, Vec]]) -> Vec:
    (factor, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in others:
        if abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = value.fma(factor, total) if value.is_float else total + value * factor
    return total


def _less_excess(total: Vec, method: Method) -> Vec:
    """Dividing by an odd number is exact even after a sum has wrapped: it has an inverse."""
    excess = method.rows.excess * method.columns.excess
    twos = (excess & -excess).bit_length() - 1
    inverse = pow(excess >> twos, -1, 2**32)
    total = total * ((inverse + 2**31) % 2**32 - 2**31) if inverse > 1 else total
    return total >> twos if twos else total
