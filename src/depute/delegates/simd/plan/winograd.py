"""Winograd's convolution: its matrices, and when it is both accurate enough and faster.

A tile of outputs along one axis is `to_outputs @ ((to_weights @ taps) * (to_points @ inputs))`.
That evaluates two polynomials at a few points, multiplies them there, and interpolates.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from depute.delegates.simd.isa import Isa
from depute.delegates.simd.plan.tiling import choose_tile, panel_width
from depute.delegates.simd.plan.weights import Filters
from depute.lower.primitives import Conv

# The points are 0, infinity, and these with both signs: near 1 for floats, simple for integers.
_HALF = Fraction(1, 2)
_FOR_FLOATS: dict[int, list] = {4: [1], 6: [Fraction(5, 8), 1 + _HALF], 8: [_HALF, 1, 2]}
_FOR_INTEGERS: dict[int, list] = {4: [1], 6: [1, 2], 8: [_HALF, 1, 2]}
# A float tile may magnify the rounding of its products by this much. Each of its sums has few
# terms, so the error stays about that of a direct convolution.
MAX_MAGNIFICATION = 8.5
_MOST_TILES_IN_A_BLOCK = 64


class Axis(NamedTuple):
    to_points: np.ndarray
    to_weights: np.ndarray
    to_outputs: np.ndarray
    # The outputs come out this many times too large, which keeps the matrices whole.
    excess: int = 1

    @property
    def points(self) -> int:
        return len(self.to_points)

    @property
    def outputs(self) -> int:
        return len(self.to_outputs)

    @property
    def magnification(self) -> float:
        """The error of the worst output, over that of a direct sum of as many terms."""
        sizes = (self.to_weights**2).mean(1) * (self.to_points**2).sum(1)
        return math.sqrt((self.to_outputs**2 @ sizes).max())


class Method(NamedTuple):
    rows: Axis
    columns: Axis
    # Tiles for each image of the batch, down and across.
    grid: tuple[int, int, int]
    # How many tiles are transformed before the weights pass by, and how many of them at a time.
    block: int
    abreast: int

    @property
    def points(self) -> int:
        return self.rows.points * self.columns.points

    @property
    def blocks(self) -> int:
        return -(-math.prod(self.grid) // self.block)

    @property
    def to_weights(self) -> np.ndarray:
        return np.kron(self.rows.to_weights, self.columns.to_weights)


def choose(layer: Conv, dtype: np.dtype, isa: Isa) -> Method | None:
    """None if a direct convolution is better. `dtype` is that of the stored input."""
    (channels, *taps, depth), (*pixels, _) = layer.weights.shape, layer.output.shape
    is_plain = all(w.stride == w.dilation == 1 for w in layer.windows) and max(taps) > 1
    if not is_plain or depth != layer.input.shape[3] or dtype.itemsize == 1:
        return None
    steps = math.prod(taps) * depth * dtype.itemsize // 4
    direct = choose_tile(isa, dtype, (math.prod(pixels),), channels, steps).cycles * _slowness(
        isa, dtype
    )
    direct = _with_weights(isa, direct, steps * 4 * channels, passes=1)
    options = [
        option
        for rows, columns in product(*(_axes(count, dtype.kind == "f") for count in taps))
        for option in _options(isa, dtype, rows, columns, layer.output.shape, depth)
        if option[0] < 0.9 * direct
    ]
    accurate: dict[tuple[int, int], bool] = {}
    for _, method in sorted(options, key=lambda option: option[0]):
        if (size := (method.rows.points, method.columns.points)) not in accurate:
            accurate[size] = _is_accurate(method, Filters.of(layer), layer.input.type)
        if accurate[size]:
            return method
    return None


def _is_accurate(method: Method, filters: Filters, input_type: str) -> bool:
    """Integers have to come out exact. They may wrap on the way, but not at either end."""
    rows, columns = method.rows, method.columns
    if input_type == "FLOAT32":
        return rows.magnification * columns.magnification <= MAX_MAGNIFICATION
    weights, excess = filters.centred(), rows.excess * columns.excess
    above, below = (np.abs(part(weights, 0).sum(1, np.int64)) for part in (np.maximum, np.minimum))
    # An 8-bit input spans 255 steps, and a 16-bit one 255 each way.
    largest_sum = 255 * (above + below if input_type == "INT16" else np.maximum(above, below)).max()
    largest_point = 255 * np.abs(np.kron(rows.to_points, columns.to_points)).sum(1).max()
    largest_weight = (
        max(int(weights.max()), -int(weights.min())) * np.abs(method.to_weights).sum(1).max()
    )
    return max(largest_point, largest_weight) < 2**15 and largest_sum * (excess & -excess) < 2**31


# Costs, in the cycles of `tiling`


def _options(
    isa: Isa, dtype: np.dtype, rows: Axis, columns: Axis, shape: Sequence[int], depth: int
) -> Iterator[tuple[float, Method]]:
    batch, height, width, channels = shape
    grid = batch, -(-height // rows.outputs), -(-width // columns.outputs)
    points, steps = rows.points * columns.points, -(-depth * dtype.itemsize // 4)
    panel = panel_width(isa, dtype, channels)
    vectors = -(-steps // isa.lanes) + -(-channels // panel) * -(-panel // isa.lanes)
    transforms = points * vectors * (1 + 0.2 * (rows.points + columns.points))
    tiles = math.prod(grid)
    for most in range(_MOST_TILES_IN_A_BLOCK, 0, -4):
        blocks = -(-tiles // most)
        tile = choose_tile(isa, dtype, (-(-tiles // blocks),), panel, steps)
        block = -(-tiles // (blocks * tile.pixels)) * tile.pixels
        method = Method(rows, columns, grid, block, tile.pixels)
        products = tile.cycles * _slowness(isa, dtype) * points * -(-channels // panel)
        spill = min(block * points * (steps + panel) * 4 / isa.cache, 2)
        cycles = (products + transforms * block) * method.blocks * max(1, 0.94 + 0.1 * spill)
        yield _with_weights(isa, cycles, points * steps * 4 * channels, method.blocks), method


def _slowness(isa: Isa, dtype: np.dtype) -> float:
    """Of a `dot` that takes two instructions."""
    return 1.25 if isa.needs_spare(dtype) else 1


def _with_weights(isa: Isa, cycles: float, size: int, passes: int) -> float:
    """Weights come from memory and then from the last cache, mostly while the arithmetic runs."""
    fetching = size / 12 if size < isa.cache else size / 5 + size * (passes - 1) / 12
    return max(cycles, fetching) + 0.3 * min(cycles, fetching)


# Matrices


@cache
def _axes(taps: int, is_float: bool) -> list[Axis]:
    if taps == 1:
        return [Axis(one := np.ones((1, 1)), one, one)]
    table = _FOR_FLOATS if is_float else _FOR_INTEGERS
    return [_axis(taps, sizes, is_float) for points, sizes in table.items() if points > taps]


def _axis(taps: int, sizes: Sequence, is_float: bool) -> Axis:
    points = [Fraction(0), *(Fraction(sign * size) for size in sizes for sign in (1, -1))]
    outputs = len(points) + 2 - taps
    others = [[q for q in points if q != p] for p in points]
    to_points = [*([*_with_roots(roots), Fraction(0)] for roots in others), _with_roots(points)]
    to_weights = _powers(points, taps)
    for row, p, roots in zip(to_weights, points, others, strict=False):
        row[:] = [power / math.prod(p - q for q in roots) for power in row]
    matrices = [np.array(m, object) for m in (to_points, to_weights, _powers(points, outputs))]
    excess = 1
    if not is_float:
        for matrix in matrices[:2]:
            units = np.array([[_common_unit(row)] for row in matrix], object)
            matrix /= units
            matrices[2] *= units
        excess = _common_unit(matrices[2].ravel()).denominator
    return Axis(
        matrices[0].astype(float),
        matrices[1].astype(float),
        (matrices[2].T * excess).astype(float),
        excess,
    )


def _powers(points: Sequence[Fraction], count: int) -> list[list[Fraction]]:
    """At infinity, only the highest counts."""
    highest = [Fraction(i == count - 1) for i in range(count)]
    return [*([p**i for i in range(count)] for p in points), highest]


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """A polynomial's coefficients, from the constant up."""
    found = [Fraction(1)]
    for root in roots:
        found = [
            a - root * b for a, b in zip([Fraction(0), *found], [*found, Fraction(0)], strict=True)
        ]
    return found


def _common_unit(values: Iterable[Fraction]) -> Fraction:
    numerators, denominators = zip(*(value.as_integer_ratio() for value in values), strict=True)
    return Fraction(math.gcd(*numerators), math.lcm(*denominators))
