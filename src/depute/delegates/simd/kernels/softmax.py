"""Softmax along the last axis, in three passes over each row."""

import numpy as np

from depute.delegates.simd import elementary
from depute.delegates.simd.epilogue import Epilogue
from depute.delegates.simd.ir import Vec
from depute.delegates.simd.kernel import Kernel, Span
from depute.delegates.simd.kernels.reduce import across_lanes, fold_row, identity
from depute.delegates.simd.real import Real, read_real
from depute.delegates.simd.view import View


def softmax(k: Kernel, source: View, beta: float, epilogue: Epilogue) -> None:
    *outer, extent = source.shape
    with k.nest(outer) as row:

        def value(span: Span) -> Vec:
            return read_real(k, source, span.at(*row)).in_units(k, 1, span.start)

        greatest = [identity(k, "max", is_float=True)]
        fold_row(k, "max", extent, greatest, value)
        peak = across_lanes("max", greatest[0])

        def power(span: Span) -> Vec:
            return elementary.exp((value(span) - peak) * k.splat(np.float32(beta)))

        total = [identity(k, "sum", is_float=True)]
        fold_row(k, "sum", extent, total, power)
        share = peak.like(1) / across_lanes("sum", total[0])
        with k.blocks(extent, most=2) as spans:
            epilogue.write(k, [s.at(*row) for s in spans], [Real(power(s) * share) for s in spans])
