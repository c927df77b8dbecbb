"""What kernels ask of an instruction set, in IR that LLVM can lower for any CPU."""

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from depute.delegates.simd.ir import BITS, Index, Vec, concatenate, element_of

if TYPE_CHECKING:
    from depute.delegates.simd.kernel import Kernel

# Adding this to a small float leaves it rounded, as an integer in the low bits.
ROUNDER = 1.5 * 2**23
ROUNDER_BITS = 0x4B400000


class Isa:
    name = "portable"
    features: tuple[str, ...] = ()
    lanes = 4  # of 32 bits
    registers = 16
    accumulators = 12  # how many stay in registers through an inner loop
    # Whether `dot` takes four bytes to a lane, and not only two 16-bit integers.
    dots_bytes = False

    def dot(self, total: Vec, activations: Vec, weights: Vec) -> Vec:
        """Adds to each lane the products of the elements that lie in it."""
        if total.is_float:
            return activations.fma(weights, total)
        return self.integer_dot(total, activations, weights)

    def integer_dot(self, total: Vec, activations: Vec, weights: Vec) -> Vec:
        products = activations.convert("sext", "i32") * weights.convert("sext", "i32")
        even, odd = (products.shuffle(range(first, products.lanes, 2)) for first in (0, 1))
        return total + (even + odd)

    def interleave(self, rows: Sequence[Vec]) -> Vec:
        """Element i of each row, side by side in lane i. Spare room may hold anything."""
        element = rows[0].element
        if element == "float":
            return rows[0]
        shifted = (row.convert("zext", "i32") << (i * BITS[element]) for i, row in enumerate(rows))
        return reduce(Vec.__or__, shifted).bitcast(element)

    def round(self, x: Vec) -> Vec:
        """To the nearest integer, ties to even. `x` is below 2 ** 22 in size."""
        return x + ROUNDER - ROUNDER

    def narrow(
        self, k: "Kernel", steps: Sequence[Vec], dtype: np.dtype, zero: int, low: int, high: int
    ) -> Vec:
        """Rounds up to four float vectors below 2 ** 31, adds `zero`, clamps, and joins them."""
        least, most = (k.splat(np.float32(limit - zero)) for limit in (low, high))
        bias = k.splat(np.int32(zero - ROUNDER_BITS))
        integers = [(x.max(least).min(most) + ROUNDER).bitcast("i32") + bias for x in steps]
        return concatenate(integers).convert("trunc", element_of(dtype))

    def lookup(self, k: "Kernel", indices: Vec, table: np.ndarray) -> Vec:
        """table[index] for each byte, in a table of 256 bytes."""
        found = []
        for lane in range(indices.lanes):
            byte = k.pure(f"extractelement {indices}, i32 {lane}")
            index = Index(k, k.pure(f"zext i8 {byte} to i64"))
            found.append(k.load(k.constant(table, index), "i8", 1))
        return concatenate(found)
