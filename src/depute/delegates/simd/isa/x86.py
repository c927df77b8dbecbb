"""AVX2 and AVX-512. Many of their instructions work on each 128-bit block by itself."""

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from depute.delegates.simd.ir import Vec, concatenate
from depute.delegates.simd.isa.portable import Isa

if TYPE_CHECKING:
    from depute.delegates.simd.kernel import Kernel


class Avx2(Isa):
    name = "avx2"
    features: tuple[str, ...] = ("avx2", "fma")
    lanes = 8
    prefix, suffix = "avx2", ""

    def instruction(self, name: str, element: str, per_lane: int, *operands: Vec) -> Vec:
        name = f"x86.{self.prefix}.{name}{self.suffix}"
        return operands[0].function.intrinsic(name, element, self.lanes * per_lane, *operands)

    def integer_dot(self, total: Vec, activations: Vec, weights: Vec) -> Vec:
        name = "pmadd.wd" if self.lanes == 8 else "pmaddw.d"
        return total + self.instruction(name, "i32", 1, activations, weights)

    def round(self, x: Vec) -> Vec:
        return x.call("roundeven")

    def narrow(
        self, k: "Kernel", steps: Sequence[Vec], dtype: np.dtype, zero: int, low: int, high: int
    ) -> Vec:
        name = f"lrint.v{self.lanes}i32.v{self.lanes}f32"
        integers = [k.intrinsic(name, "i32", self.lanes, x) for x in steps]
        pairs = zip(integers[::2], [*integers[1::2], integers[-1]], strict=False)
        packed = [self.instruction("packssdw", "i16", 2, *pair) for pair in pairs]
        if zero:
            packed = [words.call("sadd.sat", k.splat(np.int16(zero))) for words in packed]
        if dtype.itemsize == 1:
            name = "packuswb" if dtype.kind == "u" else "packsswb"
            packed = [self.instruction(name, "i8", 4, packed[0], packed[-1])]
        sign = "u" if dtype.kind == "u" else "s"
        if low > np.iinfo(dtype).min:
            packed = [x.call(f"{sign}max", k.splat(dtype.type(low))) for x in packed]
        if high < np.iinfo(dtype).max:
            packed = [x.call(f"{sign}min", k.splat(dtype.type(high))) for x in packed]
        return concatenate([self._in_order(x) for x in packed])

    def _in_order(self, packed: Vec) -> Vec:
        """Packing leaves four elements of each source in each block."""
        sources, blocks = packed.lanes // self.lanes, self.lanes // 4
        order = (block * sources + source for source in range(sources) for block in range(blocks))
        fours = packed.bitcast("i32" if sources == 4 else "i64")
        return fours.shuffle(order).bitcast(packed.element)

    def lookup(self, k: "Kernel", indices: Vec, table: np.ndarray) -> Vec:
        # A byte shuffle looks up 16 entries, and gives 0 for a negative index. So each row holds
        # its difference from the row before, and XOR adds up the rows as far as the index's.
        rows = table.reshape(2, 8, 16).copy()
        rows[:, 1:] ^= table.reshape(2, 8, 16)[:, :-1]
        within = [indices & 127]
        for _ in range(7):
            within.append(within[-1].call("ssub.sat", indices.like(16)))

        def search(half: int) -> Vec:
            starts = (k.constant(rows, half * 128 + row * 16) for row in range(8))
            blocks = (k.load(s, "i8", 16).shuffle([*range(16)] * (self.lanes // 4)) for s in starts)
            pairs = zip(blocks, within, strict=True)
            return reduce(Vec.__xor__, (self.instruction("pshuf.b", "i8", 4, *p) for p in pairs))

        return (indices < 0).select(search(1), search(0))


class _Vnni(Avx2):
    dots_bytes = True

    def integer_dot(self, total: Vec, activations: Vec, weights: Vec) -> Vec:
        name = "vpdpbusd" if activations.element == "i8" else "vpdpwssd"
        # LLVM has always taken these operands as 32-bit lanes, and upgrades them where it must.
        operands = total, activations.bitcast("i32"), weights.bitcast("i32")
        name = f"x86.avx512.{name}.{self.lanes * 32}"
        return total.function.intrinsic(name, "i32", self.lanes, *operands)


class AvxVnni(_Vnni):
    name = "avx-vnni"
    features = (*Avx2.features, "avxvnni")


class Avx512(Avx2):
    name = "avx512"
    features: tuple[str, ...] = (*Avx2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl")
    lanes = 16
    registers = 32
    accumulators = 24
    prefix, suffix = "avx512", ".512"


class Avx512Vnni(Avx512, _Vnni):
    name = "avx512-vnni"
    features: tuple[str, ...] = (*Avx512.features, "avx512vnni")


class Avx512Vbmi(Avx512Vnni):
    """VBMI shuffles bytes across a whole register."""

    name = "avx512-vbmi"
    features = (*Avx512Vnni.features, "avx512vbmi")

    def interleave(self, rows: Sequence[Vec]) -> Vec:
        if len(rows) == 1:
            return super().interleave(rows)
        per_lane = 4 if rows[0].element == "i8" else 2
        sources = [min(row, len(rows) - 1) for row in range(per_lane)]
        order = (row * self.lanes + lane for lane in range(self.lanes) for row in sources)
        return concatenate(rows).shuffle(order)

    def lookup(self, k: "Kernel", indices: Vec, table: np.ndarray) -> Vec:
        a, b, c, d = (k.load(k.constant(table, start), "i8", 64) for start in range(0, 256, 64))
        lower, upper = (
            self.instruction("vpermi2var.qi", "i8", 4, first, indices, second)
            for first, second in ((a, b), (c, d))
        )
        return (indices < 0).select(upper, lower)
