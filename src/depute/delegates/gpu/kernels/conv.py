"""Convolutions and fully connected layers, as a product of patches and weights."""

import math

from depute.delegates.gpu.epilogue import Epilogue
from depute.delegates.gpu.index import quads
from depute.delegates.gpu.kernels.product import Tile
from depute.delegates.gpu.kernels.window import masked, tap
from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import View
from depute.delegates.gpu.weights import BlockFilters, Filters
from depute.ops.helpers.window import Windows


def conv(
    s: Shader, image: View, windows: Windows, filters: Filters | BlockFilters, epilogue: Epilogue
) -> None:
    """The weights are [group, row, column, depth, channel]. Output pixels may have any shape."""
    (groups, *taps, depth, _), (rows, columns) = filters.shape, windows
    image = _grouped(image, groups)
    epilogue = epilogue.each_view(lambda view: _grouped(view, groups)).collapsed(stop=-2)
    *grid, _, channels = epilogue.output.shape
    tile = Tile.of(s, groups, math.prod(grid), channels, quads(depth))
    pixels = [s.unravel((image.shape[0], rows.outputs, columns.outputs), row) for row in tile.rows]
    group, in_halves = tile.batch, filters.multiplies_halves(image)

    with s.loop(taps[0]) as row, s.loop(taps[1]) as column:
        cells = [
            (n, tap(s, rows, y, row, image.shape[1]), tap(s, columns, x, column, image.shape[2]))
            for n, y, x in pixels
        ]
        with s.shared_loop(quads(depth)) as step:
            inputs = [
                masked(s, s.read(image, (n, y.at, x.at, group, step), in_halves), y, x)
                for n, y, x in cells
            ]
            weights = [
                filters.read(s, (group, row, column), step, q, in_halves) for q in tile.quads
            ]
            tile.add(s, inputs, weights)
    tile.finish(s)

    with s.when(s.is_leader):
        finishes = [filters.finish(s, group, quad) for quad in tile.quads]
        for row, sums in zip(tile.rows, tile.sums, strict=True):
            pixel = s.unravel(grid, row)
            for quad, finish, total in zip(tile.quads, finishes, sums, strict=True):
                epilogue.write(s, (*pixel, group, quad), finish(total))


def _grouped(view: View, groups: int) -> View:
    (*outer, channels), (*strides, stride) = view.shape, view.strides
    each = channels // groups
    return view.restrided((*outer, groups, each), (*strides, stride * each, stride))
