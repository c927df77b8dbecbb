"""Softmax along the last axis, in three passes over each row."""

import numpy as np

from depute.delegates.simd.emit import elementary
from depute.delegates.simd.emit.epilogue import Epilogue
from depute.delegates.simd.emit.kernel import Kernel, Span
from depute.delegates.simd.emit.real import Real, read_real
from depute.delegates.simd.ir import Vec
from depute.delegates.simd.kernels.reduce import across_lanes, fold_row, identity
from depute.delegates.simd.view import Buffer, View


def softmax(k: Kernel, source: View, beta: float, epilogue: Epilogue) -> None:
    *outer, extent = source.shape
    powers = Buffer((extent + k.lanes) * 4, is_private=True)
    with k.nest(outer) as row:

        def value(span: Span) -> Vec:
            return read_real(k, source, span.at(*row)).in_units(k, 1, span.start)

        def kept(span: Span) -> str:
            return k.address(k.pointer(powers), span.start * 4)

        greatest = [identity(k, "max", is_float=True)]
        fold_row(k, "max", extent, greatest, value)
        peak = across_lanes("max", greatest[0])

        def power(span: Span) -> Vec:
            found = elementary.exp((value(span) - peak) * k.splat(np.float32(beta)))
            k.store(found, kept(span))
            return found

        total = [identity(k, "sum", is_float=True)]
        fold_row(k, "sum", extent, total, power)
        share = peak.like(1) / across_lanes("sum", total[0])
        with k.blocks(extent, most=4) as spans:
            results = [Real(k.reload(kept(span), "float", k.lanes) * share) for span in spans]
            epilogue.write(k, [span.at(*row) for span in spans], results)
