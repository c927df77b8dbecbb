"""Bilinear and nearest-neighbour resizing, from tables of where to sample."""

import numpy as np

from depute.delegates.simd.emit.epilogue import Epilogue
from depute.delegates.simd.emit.kernel import Kernel, Span
from depute.delegates.simd.emit.real import Real, from_average, read_real
from depute.delegates.simd.ir import Int, Vec
from depute.delegates.simd.view import View
from depute.lower.primitives import Resize
from depute.ops.helpers.quantized import zero_of
from depute.ops.layers.resize import Samples


def resize(k: Kernel, image: View, layer: Resize, epilogue: Epilogue) -> None:
    batch, height, width, channels = epilogue.output.shape
    blends, zero_point = (
        layer.rows.fraction.any() or layer.columns.fraction.any(),
        zero_of(layer.input),
    )
    with k.shared(batch, height) as (n, y):
        top, bottom, down = _sample(k, layer.rows, y)
        with k.loop(width) as x:
            left, right, across = _sample(k, layer.columns, x)

            def blend(span: Span, row: Int) -> Vec:
                a, b = (k.read_wide(image, span.at(n, row, c)).to_float() for c in (left, right))
                return (b - a).fma(across, a)

            def result(span: Span) -> Real:
                if not blends:
                    return read_real(k, image, span.at(n, top, left))
                upper, lower = blend(span, top), blend(span, bottom)
                blended = (lower - upper).fma(down, upper)
                if image.dtype.kind == "f":
                    return Real(blended)
                own = blended - k.splat(np.float32(image.zero - zero_point))
                return from_average(k, image, own, zero_point)

            with k.blocks(channels, most=4) as spans:
                epilogue.write(k, [span.at(n, y, x) for span in spans], [result(s) for s in spans])


def _sample(k: Kernel, samples: Samples, index: Int) -> tuple[Int, Int, Vec]:
    fraction = k.load_splat(k.constant(samples.fraction, index), "float")
    return k.table(samples.lower, index), k.table(samples.upper, index), fraction
