"""Depthwise convolution. A thread makes a few pixels of a row, which share their columns."""

import math
from dataclasses import replace

from depute.delegates.gpu.epilogue import Epilogue
from depute.delegates.gpu.index import Int, quads
from depute.delegates.gpu.kernels.window import masked, tap
from depute.delegates.gpu.routine import ENOUGH_THREADS
from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import View
from depute.delegates.gpu.weights import Filters
from depute.ops.helpers.window import Windows

_MOST_PIXELS, _MOST_UNROLLED_TAPS = 4, 7


def depthwise(
    s: Shader, image: View, windows: Windows, filters: Filters, epilogue: Epilogue
) -> None:
    """The weights are [1, row, column, channel]."""
    (rows, columns), (batch, height, width, channels) = windows, epilogue.output.shape
    unrolled = columns.taps if columns.taps <= _MOST_UNROLLED_TAPS else 1
    units = math.prod((batch, height, width, quads(channels)))
    most = 2 if s.is_compact else min(max(units // ENOUGH_THREADS, 1), _MOST_PIXELS)
    tiles = -(-width // most) if columns.stride < unrolled and columns.dilation == 1 else width
    pixels, in_halves = -(-width // tiles), filters.multiplies_halves(image)
    n, y, number, quad = s.threads((batch, height, tiles, quads(channels)))
    first, sums = s.named(number * pixels), [s.var("vec4f()") for _ in range(pixels)]
    reaching = replace(columns, outputs=tiles * pixels)  # the last tile may hang over

    with s.loop(rows.taps) as row, s.loop(columns.taps // unrolled) as column:
        down, cells = tap(s, rows, y, row, image.shape[1]), dict[int, str]()

        def cell(pixel: int, number: Int, key: int) -> str:
            if key not in cells:
                across = tap(s, reaching, first + pixel, number, image.shape[2])
                found = s.read(image, (n, down.at, across.at, quad), in_halves)
                cells[key] = masked(s, found, down, across)
            return cells[key]

        weights = [
            s.read(filters.weights, (0, row, column + i, quad), in_halves) for i in range(unrolled)
        ]
        for pixel, total in enumerate(sums):
            inputs = (cell(pixel, column + i, pixel * columns.stride + i) for i in range(unrolled))
            products = " + ".join(map("{} * {}".format, inputs, weights))
            s.line(f"{total} += vec4f({products});")

    finish = filters.finish(s, 0, quad)
    for pixel, total in enumerate(sums):
        with s.when(f"{first + pixel} < {s.size(width, 'width')}" if pixel else None):
            epilogue.write(s, (n, y, first + pixel, quad), finish(total))
