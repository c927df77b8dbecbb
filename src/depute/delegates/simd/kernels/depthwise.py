"""Depthwise convolution: a row of pixels, one vector of channels wide, stays in registers."""

from collections import defaultdict

from depute.delegates.simd.epilogue import Epilogue
from depute.delegates.simd.ir import Int, Vec, element_of
from depute.delegates.simd.kernel import Kernel, Span
from depute.delegates.simd.view import View
from depute.delegates.simd.weights import Filters, read_weights
from depute.ops.window import Window, Windows

# Taps along a row are unrolled, in groups of up to this many.
_UNROLLED_TAPS = 9


def depthwise(
    k: Kernel, image: View, windows: Windows, filters: Filters, epilogue: Epilogue
) -> None:
    """`image` includes its padding.

    Integers from neighbouring rows are interleaved, so that one `dot` does up to four taps of a
    column. Each column is gathered once, for all the pixels of the tile that it lies under.
    """
    (rows, columns), (batch, height, width, channels) = windows, epilogue.output.shape
    element, per_word = element_of(image.dtype), 4 // image.dtype.itemsize
    words = -(-rows.taps // per_word)
    pixels, block = _tile_width(k, columns), min(channels, k.lanes)
    panels = filters.panels(image, rows.taps, block, k.lanes)
    starting_sums = filters.starting_sums(image)

    with k.loops([batch, height]) as (n, y), k.tiles(width, pixels) as (_, x):
        with k.tiles(channels, block) as (panel, channel):
            span = Span(channel, block)
            sums = [k.per_channel(starting_sums, channel)] * pixels

            def accumulate(word: Int, row_count: int, first_tap: Int, tap_count: int) -> None:
                top = y * rows.stride + word * (per_word * rows.dilation)
                left = x * columns.stride + first_tap * columns.dilation
                for offset, uses in _columns(columns, pixels, tap_count):
                    places = [
                        span.at(n, top + row * rows.dilation, left + offset)
                        for row in range(row_count)
                    ]
                    column: Vec = k.isa.interleave([k.read(image, place) for place in places])
                    for pixel, tap in uses:
                        step = (first_tap + tap) * words + word
                        w = read_weights(k, panels, (panel, step, 0), element)
                        sums[pixel] = k.isa.dot(sums[pixel], column, w)

            for first_word, word_count, row_count in _groups(rows.taps, per_word):
                for first_group, groups, tap_count in _groups(columns.taps, _UNROLLED_TAPS):
                    with k.loops([word_count, groups], carry=sums) as (word, group):
                        first_tap = (group + first_group) * _UNROLLED_TAPS
                        accumulate(word + first_word, row_count, first_tap, tap_count)

            places = [span.at(n, y, x + pixel) for pixel in range(pixels)]
            epilogue.write(k, places, [filters.result(image, total) for total in sums])


def _groups(total: int, size: int) -> list[tuple[int, int, int]]:
    """(first, count, size) of the whole groups, and of what is left."""
    whole, rest = divmod(total, size)
    return [group for group in ((0, whole, size), (whole, 1, rest)) if group[1] and group[2]]


def _columns(window: Window, pixels: int, taps: int) -> list[tuple[int, list[tuple[int, int]]]]:
    """Each input column under a tile, with the (pixel, tap) pairs that read it."""
    uses = defaultdict(list)
    for pixel in range(pixels):
        for tap in range(taps):
            uses[pixel * window.stride + tap * window.dilation].append((pixel, tap))
    return sorted(uses.items())


def _tile_width(k: Kernel, window: Window) -> int:
    taps = min(window.taps, _UNROLLED_TAPS)
    room = min(k.isa.registers - taps - 4, 16, window.outputs)

    def work(pixels: int) -> int:
        each = pixels * (taps + 2) + len(_columns(window, pixels, taps)) * 2 + taps + 8
        return -(-window.outputs // pixels) * each

    return min(range(1, room + 1), key=work)
