"""What `simd` takes, and the path from a partition to native code."""

import math
from collections.abc import Callable

import llvmlite.binding as llvm
import numpy as np

from depute.delegates.simd import isa, layout
from depute.delegates.simd.program import Program
from depute.delegates.simd.schedule import Schedule
from depute.delegates.simd.weights import PackedCache
from depute.lower import Unsupported, lower, lower_node
from depute.lower.primitives import (
    Conv,
    Copy,
    Loop,
    Pool,
    Primitive,
    Reduce,
    TransposedConv,
    Weighted,
)
from depute.model import Node
from depute.ops.checks import QUANTIZED
from depute.runtime.delegate import Partition

# Padding is real memory here, and each group or phase is a kernel to generate.
MAX_PADDING = 2**26
MAX_KERNELS_IN_A_LAYER = 4096
# A loop is a row for each pass in the table of calls.
MAX_PASSES = 2**18


class Compiler:
    def __init__(self) -> None:
        self._isa = isa.select()
        self._packed = PackedCache()

    @property
    def device(self) -> str:
        return f"{self._isa.name} on {llvm.get_host_cpu_name()}"

    def refusal(self, node: Node) -> str | None:
        try:
            primitives = lower_node(node)
        except Unsupported as error:
            return str(error)
        limits = (limit for primitive in primitives if (limit := self._over_limit(primitive)))
        return next((f"{node.op}: {limit}" for limit in limits), None)

    def compile(
        self, partition: Partition, inputs: list[np.ndarray], outputs: list[np.ndarray]
    ) -> Callable[[], None]:
        tensors = (*partition.inputs, *partition.outputs)
        arrays = dict(zip(tensors, (*inputs, *outputs), strict=True))
        for tensor, array in arrays.items():
            fits = (array.shape, array.dtype) == (tensor.shape, tensor.dtype)
            if not (fits and array.flags.c_contiguous):
                raise ValueError(f"the array for tensor {tensor.index} has not its shape and type")
        with np.errstate(all="ignore"):  # a file's scales may overflow
            schedule = Schedule(lower(partition), arrays, self._isa, self._packed)
        return Program(schedule.stages, self._isa).runner(schedule.faults)

    def _over_limit(self, primitive: Primitive) -> str | None:
        if isinstance(primitive, Weighted):
            margins = layout.needed_format(primitive, self._isa).margins
            padding = (
                math.prod(layout.padded_shape(primitive.input, margins)) - primitive.input.size
            )
            if padding > MAX_PADDING:
                return f"its padding is over {MAX_PADDING:,} elements"
        if _kernel_count(primitive) > MAX_KERNELS_IN_A_LAYER:
            return f"it has over {MAX_KERNELS_IN_A_LAYER:,} groups, phases or pieces"
        if isinstance(primitive, Pool | Reduce) and primitive.input.type in QUANTIZED:
            most = 2**31 // 256**primitive.input.dtype.itemsize  # so that sums fit 32 bits
            if _terms(primitive) > most:
                return f"it adds up over {most:,} quantized values"
        if isinstance(primitive, Loop) and primitive.passes > MAX_PASSES:
            return f"it has over {MAX_PASSES:,} steps"
        return None


def _kernel_count(primitive: Primitive) -> int:
    if isinstance(primitive, Copy):
        return len(primitive.pieces)
    if isinstance(primitive, Conv):
        return primitive.input.shape[3] // primitive.weights.shape[3]
    if isinstance(primitive, TransposedConv):
        return math.prod(window.stride for window in primitive.windows)
    return 1


def _terms(primitive: Pool | Reduce) -> int:
    if isinstance(primitive, Reduce):
        return primitive.input.size // primitive.output.size
    sizes = primitive.input.shape[1:3]
    return math.prod(min(w.taps, size) for w, size in zip(primitive.windows, sizes, strict=True))
