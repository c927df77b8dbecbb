"""Bilinear and nearest-neighbour resizing, from a table of where to sample."""

import numpy as np

from depute.delegates.gpu.epilogue import Epilogue, real, real_average
from depute.delegates.gpu.index import Index, Int, quads
from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import View
from depute.lower.primitives import Resize
from depute.ops.helpers.quantized import zero_of


def resize(s: Shader, image: View, layer: Resize, epilogue: Epilogue) -> None:
    batch, height, width, channels = epilogue.output.shape
    lower, upper, fraction = map(np.concatenate, zip(layer.rows, layer.columns, strict=True))
    table = View.of(np.stack([lower, upper, fraction.view(np.int32), lower], 1).astype(np.int32))
    n, y, x, quad = place = s.threads((batch, height, width, quads(channels)))

    def sample(number: Int) -> tuple[Index, Index, str]:
        found = s.read(table, (number, 0))
        return Index(f"{found}.x"), Index(f"{found}.y"), f"bitcast<f32>({found}.z)"

    (top, bottom, down), (left, right, across) = sample(y), sample(x + height)
    if not fraction.any():
        epilogue.write(s, place, real(s, image, s.read(image, (n, top, left, quad))))
        return

    def blend(a: str, b: str, part: str) -> str:
        return s.let(f"{a} + ({b} - {a}) * {part}")

    above, below = (
        blend(s.read(image, (n, row, left, quad)), s.read(image, (n, row, right, quad)), across)
        for row in (top, bottom)
    )
    blended = real_average(s, image, blend(above, below, down), zero_of(layer.input))
    epilogue.write(s, place, blended)
