"""The most that one core can multiply and add: `simd`'s own instruction, on registers alone."""

from functools import partial

import numpy as np

from depute.delegates.simd import isa
from depute.delegates.simd.codegen.assemble import module_of
from depute.delegates.simd.codegen.link import machine_code
from depute.delegates.simd.emit.kernel import Kernel
from depute.delegates.simd.ir import BITS
from depute.delegates.simd.native.code import Executable
from depute.delegates.simd.view import Buffer

_PASSES = 1_000_000


def arithmetic(is_float):
    """A function that does nothing else, and the number of multiply-adds in a call."""
    target = isa.select()
    k, element = Kernel(target, 1), "float" if is_float else "i8" if target.dots_bytes else "i16"
    in_matrices = element == "i8" and target.multiplies_matrices
    dot = target.multiply_matrices if in_matrices else target.dot
    zeros = np.zeros((target.accumulators + 1, k.lanes), np.float32)
    memory = k.pointer(Buffer(zeros.nbytes))
    rows = [k.address(memory, i * zeros.strides[0]) for i in range(len(zeros))]
    weights, *sums = (k.load(row, "float" if is_float else "i32", k.lanes) for row in rows)
    with k.loop(_PASSES, carry=sums):  # each sum is its own operand, so nothing leaves the loop
        sums[:] = [dot(s, s.bitcast(element), weights.bitcast(element)) for s in sums]
    for total, row in zip(sums, rows, strict=False):
        k.store(total, row)

    module, names = module_of([k], target)
    function = Executable(machine_code(module, target.architecture, target.features)).function
    pointers = np.array([0, zeros.ctypes.data])
    run = partial(function(names[k], 4), pointers.ctypes, 0, 1, 0)
    run.memory = zeros
    return run, _PASSES * len(sums) * k.lanes * 32 // BITS[element] * (1 + in_matrices)
