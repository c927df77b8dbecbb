"""gemmlowp's fixed-point functions, by which some of LiteRT's kernels are defined, bit for bit.

Numbers have 16 or 32 `bits`, and no integer bits unless a function says so. The 16-bit logistic
and tanh are several steps from the true ones, and an LSTM's recurrence amplifies that.
"""

import math
from functools import cache

import numpy as np


def shifted(x: np.ndarray, bits: int) -> np.ndarray:
    """x / 2 ** bits, with ties away from zero."""
    return np.sign(x) * ((np.abs(x) + (1 << bits >> 1)) >> bits)


def saturated(x: np.ndarray, bits: int = 16) -> np.ndarray:
    return np.clip(x, -(1 << bits - 1), (1 << bits - 1) - 1)


def times(a: np.ndarray | int, b: np.ndarray | int, bits: int = 16) -> np.ndarray:
    """The product's integer bits are those of both factors together."""
    return saturated((np.multiply(a, b, dtype=np.int64) + (1 << bits - 2)) >> (bits - 1), bits)


def bit_length(x: np.ndarray) -> np.ndarray:
    return np.frexp(x)[1].astype(np.int64)


def exp(a: np.ndarray, integer_bits: int, bits: int = 16) -> np.ndarray:
    """Of a <= 0: a series on the last quarter, times exp(-2 ** k) for each higher bit."""
    one, fraction = 1 << bits - 1, bits - 1 - integer_bits
    quarter = 1 << fraction - 2
    part = (a & quarter - 1) - quarter
    x = saturated(part << integer_bits, bits) + one // 8
    x2 = times(x, x, bits)
    highest = shifted(times(x2, x2, bits), 2) + times(x2, x, bits)
    higher = shifted(times(highest, round(one / 3), bits) + x2, 1)
    centre = round(math.exp(-1 / 8) * one)
    result = saturated(centre + times(centre, x + higher, bits), bits)
    for power in range(-2, min(integer_bits, 5)):
        product = times(result, round(math.exp(-(2**power)) * one), bits)
        result = np.where((part - a) >> (fraction + power) & 1, product, result)
    return np.where(a == 0, one - 1, np.where(a < -32 << fraction, 0, result))


def _two_over_one_plus(a: np.ndarray, bits: int = 16) -> np.ndarray:
    """By Newton's method, with two integer bits."""
    one, half = 1 << bits - 3, (a + (1 << bits - 1)) >> 1
    x = round(48 / 17 * one) + times(half, round(-32 / 17 * one), bits)
    for _ in range(3):
        x = x + saturated(times(x, one - times(half, x, bits), bits) << 2, bits)
    return x


def _one_over_one_plus(a: np.ndarray, bits: int = 16) -> np.ndarray:
    return saturated(_two_over_one_plus(a, bits) << 1, bits)


def reciprocal(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of integers from 1 to 2 ** 31, as a multiplier and a shift."""
    length = bit_length(x)
    return _one_over_one_plus((x << 32 - length) - 2**31, 32), 1 - length


def log(x: np.ndarray, integer_bits: int) -> np.ndarray:
    """Of x >= 1, in 32 bits. The result has five integer bits."""

    def by(a: np.ndarray, factor: float) -> np.ndarray:
        return times(a, round(factor * 2**31), 32)

    # x is r times a power of the square root of 2, and a rational function gives the log of r.
    root, half_root = 2**0.25, 0.5**0.5
    above, below = 31 - bit_length(x), 31 - bit_length(by(x, half_root))
    r = saturated(np.minimum(by(x << above, half_root) << 1, x << below), 32)
    quarters = 4 * integer_bits - np.minimum(4 * above + 3, 4 * below + 1)
    centre = round(2**31 / root)
    mean, q = (r + centre + 1) >> 1, 2 * (r - centre)
    square = times(q, q, 32)
    numerator = times(q, r, 32) + by(times(q, square, 32), root * 11 / 240)
    inner = round((2 / root - root) * 2**31) + q + by(square, root / 20)
    inverse = _one_over_one_plus(times(mean, inner, 32) + by(q, root / 4), 32)
    return (by(quarters << 23, math.log(2)) + times(shifted(numerator, 6), inverse, 32)) << 1


@cache
def logistic_table() -> np.ndarray:
    """For each 16-bit input from the lowest, with three integer bits."""
    a = np.arange(-(2**15), 2**15)
    above = _one_over_one_plus(exp(-np.abs(a), 3))
    return np.select([a > 0, a < 0], [above, 2**15 - 1 - above], 2**14).astype(np.int16)


@cache
def tanh_table(integer_bits: int) -> np.ndarray:
    a = np.arange(-(2**15), 2**15)
    size = saturated((_two_over_one_plus(exp(-np.abs(a), integer_bits + 1)) - 2**13) << 2)
    return (np.sign(a) * size).astype(np.int16)


def inverse_square_root(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of integers, as a multiplier and a shift. Those below 1 count as 1."""
    pairs = (29 - bit_length(values)) // 2  # of bits, that bring a value just under 2 ** 29
    scaled = values << 2 * np.maximum(pairs, 0) >> 2 * np.maximum(-pairs, 0)
    half, shift = shifted(scaled >> 1, 1), pairs - 11
    x = np.full_like(half, 1 << 28)
    for _ in range(5):
        cube = saturated(times(times(x, x, 32), x, 32) << 6, 32)
        x = saturated(times(3 << 27, x, 32) - times(half, cube, 32) << 3, 32)
    multiplier = times(x, round(2**30.5), 32) << np.maximum(shift, 0)
    is_one = values <= 1
    return np.where(is_one, 2**31 - 1, multiplier), np.where(is_one, 0, np.minimum(shift, 0))
