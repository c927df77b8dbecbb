"""64-bit Arm: NEON, and its extensions for bytes."""

from collections.abc import Sequence

import numpy as np

from depute.delegates.simd.ir import Function, Vec, concatenate, pairs_of
from depute.delegates.simd.isa.portable import ROUNDER, Grid, Isa


def _instruction(name: str, element: str, lanes: int, *operands: Vec) -> Vec:
    return operands[0].function.intrinsic(f"aarch64.neon.{name}", element, lanes, *operands)


class Neon(Isa):
    name = "neon"
    features: tuple[str, ...] = ("neon",)
    registers = 32
    accumulators = 24
    unrolled_steps = 4  # a register of activations
    byte = np.dtype(np.int8)
    has_planar_words = True
    dots_by_lane = True
    extremes_keep_nan = True
    narrows_small_values = True

    def needs_spare(self, dtype: np.dtype) -> bool:
        return False

    def spread(self, words: Vec, lane: int, element: str) -> Vec:
        if element != "i16":
            return super().spread(words, lane, element)
        return words.bitcast("i16").shuffle([2 * lane] * 4 + [2 * lane + 1] * 4)

    def integer_dot(self, total: Vec, activations: Vec, weights: Vec) -> Vec:
        for half in (range(4), range(4, 8)):  # smlal and smlal2
            total += _instruction(
                "smull.v4i32", "i32", 4, weights.shuffle(half), activations.shuffle(half)
            )
        return total

    def interleave(self, rows: Sequence[Vec]) -> Vec:
        if rows[0].element == "i16":
            return concatenate([rows[0], rows[-1]])
        return super().interleave(rows)

    def weave(self, rows: Sequence[Vec]) -> list[Vec]:
        if rows[0].element != "i16":
            return super().weave(rows)
        halves = ([*range(i, i + 4), *range(i + 8, i + 12)] for i in (0, 4))
        return [rows[0].shuffle(half, rows[-1]) for half in halves]

    def round(self, x: Vec) -> Vec:
        return x.call("roundeven")

    def narrow(self, k: Function, steps: Sequence[Vec], grid: Grid, is_woven: bool = False) -> Vec:
        dtype, zero = grid.dtype, grid.zero
        if grid.is_near:
            # The sum that rounds also adds a ReLU's zero. An odd one would tip the ties.
            added = zero if zero == -128 else 0
            rounder, zero = k.splat(np.float32(ROUNDER + added)), zero - added
            words = [(x + rounder).bitcast("i16") for x in steps]
            packed = [a.shuffle(range(0, 16, 2), b) for a, b in pairs_of(words)]
        else:
            integers = (_instruction("fcvtns.v4i32.v4f32", "i32", 4, x) for x in steps)
            halves = [_instruction("sqxtn.v4i16", "i16", 4, x) for x in integers]
            packed = [concatenate(pair) for pair in pairs_of(halves)]
        if zero:
            packed = [words.call("sadd.sat", k.splat(np.int16(zero))) for words in packed]
        if dtype.itemsize == 1:
            name = "sqxtun.v8i8" if dtype.kind == "u" else "sqxtn.v8i8"
            packed = [concatenate([_instruction(name, "i8", 8, packed[i]) for i in (0, -1)])]
        return concatenate([grid.clamp(k, x) for x in packed])

    def lookup(self, k: Function, indices: Vec, table: np.ndarray) -> Vec:
        """An instruction looks in 64 entries. For an index past them, `tbx` keeps what it has."""
        found: list[Vec] = []
        for start in range(0, 256, 64):
            quarter = [k.reload(k.constant(table, start + i), "i8", 16) for i in range(0, 64, 16)]
            name = "tbx4.v16i8" if found else "tbl4.v16i8"
            found = [_instruction(name, "i8", 16, *found, *quarter, indices ^ start)]
        return found[0]


class NeonDot(Neon):
    name = "neon-dot"
    features: tuple[str, ...] = (*Neon.features, "dotprod")
    dots_bytes = True
    tuned_for = "cortex-a55"  # most phones have small cores, and large ones reorder for themselves
    early_loads = 2

    def integer_dot(self, total: Vec, activations: Vec, weights: Vec) -> Vec:
        if activations.element != "i8":
            return super().integer_dot(total, activations, weights)
        return _instruction("sdot.v4i32.v16i8", "i32", 4, total, weights, activations)


class NeonI8mm(NeonDot):
    name = "neon-i8mm"
    features = (*NeonDot.features, "i8mm")
    multiplies_matrices = True
    tuned_for = "cortex-a510"
    early_loads = 0

    def multiply_matrices(self, total: Vec, pixels: Vec, channels: Vec) -> Vec:
        return _instruction("smmla.v4i32.v16i8", "i32", 4, total, pixels, channels)
