"""Convolutions and matrix products: a tile of pixels by channels stays in registers."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from depute.delegates.simd.epilogue import Epilogue
from depute.delegates.simd.ir import Int, element_of
from depute.delegates.simd.isa import Isa
from depute.delegates.simd.kernel import Kernel
from depute.delegates.simd.view import View, collapse
from depute.delegates.simd.weights import Filters, read_weights
from depute.model import Shape

_CACHE_LINE = 64
# Weights up to this size stay in the second-level cache while each tile of pixels meets them all.
_RESIDENT_WEIGHTS = 128 << 10


@dataclass(frozen=True)
class Tile:
    pixels: int
    channels: int


def conv(k: Kernel, patches: View, filters: Filters, epilogue: Epilogue) -> None:
    """`patches` is [*pixels, rows, columns, depth]. Its pixels are those of the output."""
    epilogue = epilogue.collapsed(stop=-1)
    *_, channels = epilogue.output.shape
    (patches,) = collapse([patches], 0, -3)
    grid = patches.shape[:-3]
    (patches,) = collapse([patches], len(grid))
    if patches.strides[-1] != 1:
        patches = patches.restrided([*patches.shape, 1], [*patches.strides, 1])
    *runs, run = patches.shape[len(grid) :]

    # One step broadcasts 32 bits of each pixel: a float, two 16-bit integers or four bytes.
    element, per_word = element_of(patches.dtype), 4 // patches.dtype.itemsize
    words = -(-run // per_word)
    assert patches.slack >= (words * per_word - run) * patches.dtype.itemsize
    pixels, steps = math.prod(grid), math.prod(runs) * words
    tile = choose_tile(k.isa, grid, channels, steps, element == "i16" and not k.isa.dots_bytes)
    panels = filters.panels(patches, run, tile.channels, k.lanes)
    starting_sums = filters.starting_sums(patches)
    weights_stay = panels.buffer.size <= _RESIDENT_WEIGHTS

    with ExitStack() as nest:
        by_pixel, by_channel = k.tiles(pixels, tile.pixels), k.tiles(channels, tile.channels)
        if weights_stay:
            (number, first), (panel, channel) = map(nest.enter_context, (by_pixel, by_channel))
        else:
            (panel, channel), (number, first) = map(nest.enter_context, (by_channel, by_pixel))
        sources = _neighbours(grid, first, tile.pixels)
        spans = k.spans(channel, tile.channels)
        sums = [k.per_channel(starting_sums, span.start) for _ in sources for span in spans]

        with k.loops([*runs, words], carry=sums) as (*position, word):
            step = _flat([*position, word], (*runs, words))
            if not weights_stay:
                _prefetch_share(
                    k, panels, panel + 1, number * steps + step, -(-pixels // tile.pixels)
                )
            for p, pixel in enumerate(sources):
                address = k.locate(patches, (*pixel, *position, word * per_word))
                x = k.load_splat(address, "float" if per_word == 1 else "i32").bitcast(element)
                for v in range(len(spans)):
                    w = read_weights(k, panels, (panel, step, v * k.lanes), element)
                    sums[p * len(spans) + v] = k.isa.dot(sums[p * len(spans) + v], x, w)

        targets = _neighbours(epilogue.output.shape[:-1], first, tile.pixels)
        places = [span.at(*pixel) for pixel in targets for span in spans]
        epilogue.write(k, places, [filters.result(patches, total) for total in sums])


def choose_tile(isa: Isa, grid: Shape, channels: int, steps: int, needs_spare: bool) -> Tile:
    """The fewest cycles on a core that does two dots and two loads in each."""
    pixels = math.prod(grid)

    def tiles() -> Iterator[tuple[float, int, int]]:
        for vectors in range(1, min(-(-channels // isa.lanes), 8) + 1):
            for count in range(1, min(pixels, isa.accumulators // vectors, 12) + 1):
                held = vectors if count > 1 else 1
                scattered = (
                    grid[-1] % count != 0 and len(grid) > 1
                )  # each needs an address register
                if count * vectors + held + 1 + needs_spare > isa.registers or (
                    scattered and count > 8
                ):
                    continue
                step = max(count * vectors / 2, (count + vectors) / 2, 4) + (count + vectors) / 16
                overhead = 8 + count * (vectors + 3 * scattered)
                calls = -(-pixels // count) * -(-channels // (vectors * isa.lanes))
                yield calls * (steps * step + overhead), count, vectors

    _, count, vectors = min(tiles())
    return Tile(count, min(vectors * isa.lanes, channels))


def _neighbours(grid: Shape, first: Int, count: int) -> list[tuple[Int, ...]]:
    """The coordinates of `count` pixels from the flat index `first`."""
    if len(grid) > 1 and grid[-1] % count:  # they may run over the end of a row
        return [_unravel(grid, first + i) for i in range(count)]
    *row, column = _unravel(grid, first)
    return [(*row, column + i) for i in range(count)]


def _unravel(grid: Shape, index: Int) -> tuple[Int, ...]:
    inner: list[Int] = []
    for size in reversed(grid[1:]):
        index, coordinate = divmod(index, size)
        inner.append(coordinate)
    return (index, *reversed(inner))


def _flat(coordinates: Sequence[Int], shape: Shape) -> Int:
    index: Int = 0
    for coordinate, size in zip(coordinates, shape, strict=True):
        index = index * size + coordinate
    return index


def _prefetch_share(k: Kernel, panels: View, panel: Int, step: Int, tiles: int) -> None:
    """Spreads the fetch of a panel over all the steps that use the one before it."""
    if tiles > 1 and panels.shape[0] > 1:
        share = -(-panels.shape[2] * 4 // tiles)
        for line in range(0, share, _CACHE_LINE):
            k.prefetch(k.address(k.locate(panels, (panel, 0, 0)), step * share + line))
