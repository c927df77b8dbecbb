"""gemmlowp's fixed-point functions, which LiteRT's integer LSTM is defined by, bit for bit.

Its 16-bit logistic and tanh are several steps from the true ones, and a recurrence amplifies that.
"""

import math
from functools import cache

import numpy as np

_ONE = 2**15 - 1  # with no integer bits


def shifted(x: np.ndarray, bits: int) -> np.ndarray:
    """x / 2 ** bits, with ties away from zero."""
    return np.sign(x) * ((np.abs(x) + (1 << bits >> 1)) >> bits)


def saturated(x: np.ndarray, bits: int = 16) -> np.ndarray:
    return np.clip(x, -(1 << bits - 1), (1 << bits - 1) - 1)


def _times(a: np.ndarray | int, b: np.ndarray | int, bits: int = 16) -> np.ndarray:
    return saturated((np.multiply(a, b) + (1 << bits - 2)) >> (bits - 1), bits)


def _exp(a: np.ndarray, integer_bits: int) -> np.ndarray:
    """Of a <= 0: a series on the last quarter, times exp(-2 ** k) for each higher bit."""
    fraction = 15 - integer_bits
    quarter = 1 << fraction - 2
    part = (a & quarter - 1) - quarter
    x = saturated(part << integer_bits) + 2**12
    x2 = _times(x, x)
    higher = shifted(_times(shifted(_times(x2, x2), 2) + _times(x2, x), round(2**15 / 3)) + x2, 1)
    centre = round(math.exp(-1 / 8) * 2**15)
    result = saturated(centre + _times(centre, x + higher))
    for power in range(-2, min(integer_bits, 5)):
        factor = round(math.exp(-(2**power)) * 2**15)
        result = np.where((part - a) >> (fraction + power) & 1, _times(result, factor), result)
    return np.where(a == 0, _ONE, np.where(a < -32 << fraction, 0, result))


def _two_over_one_plus(a: np.ndarray) -> np.ndarray:
    """By Newton's method, with two integer bits."""
    half = (a + _ONE + 1) >> 1
    x = round(48 / 17 * 2**13) + _times(half, round(-32 / 17 * 2**13))
    for _ in range(3):
        x = x + saturated(_times(x, 2**13 - _times(half, x)) << 2)
    return x


@cache
def logistic_table() -> np.ndarray:
    """For each 16-bit input from the lowest, with three integer bits."""
    a = np.arange(-(2**15), 2**15)
    above = saturated(_two_over_one_plus(_exp(-np.abs(a), 3)) << 1)
    return np.select([a > 0, a < 0], [above, _ONE - above], 2**14).astype(np.int16)


@cache
def tanh_table(integer_bits: int) -> np.ndarray:
    a = np.arange(-(2**15), 2**15)
    size = saturated((_two_over_one_plus(_exp(-np.abs(a), integer_bits + 1)) - 2**13) << 2)
    return (np.sign(a) * size).astype(np.int16)


def inverse_square_root(value: int) -> tuple[int, int]:
    """As a multiplier and a shift."""
    if value <= 1:
        return 2**31 - 1, 0
    shift = 11
    while value >= 1 << 29:
        value, shift = value // 4, shift + 1
    pairs = (31 - value.bit_length()) // 2 - 1
    half, shift = shifted(np.array(value << 2 * pairs >> 1), 1), shift - pairs
    x = np.array(1 << 28)
    for _ in range(5):
        cube = saturated(_times(_times(x, x, 32), x, 32) << 6, 32)
        x = saturated(_times(3 << 27, x, 32) - _times(half, cube, 32) << 3, 32)
    multiplier = int(_times(x, round(2**30.5), 32))
    return multiplier << max(-shift, 0), -max(shift, 0)
