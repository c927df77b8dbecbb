"""Max and average pools. Windows are clipped to the image."""

import math

from depute.delegates.gpu.epilogue import Epilogue, real, real_average
from depute.delegates.gpu.index import Int, greatest, least, quads
from depute.delegates.gpu.kernels.reduce import JOIN, identity
from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import View
from depute.lower.primitives import Pool
from depute.ops.helpers.quantized import zero_of
from depute.ops.helpers.window import Window


def pool(s: Shader, image: View, layer: Pool, epilogue: Epilogue) -> None:
    (*pixels, channels), sizes = epilogue.output.shape, image.shape[1:3]
    grid, function = (*pixels, quads(channels)), "max" if layer.function == "max" else "sum"
    taps = [min(window.taps, size) for window, size in zip(layer.windows, sizes, strict=True)]
    n, y, x, quad = place = s.threads(grid, s.team_for(math.prod(grid), math.prod(taps)))
    (top, height), (left, width) = map(_clipped, (s, s), layer.windows, (y, x), sizes)
    total = s.var(identity(s, function, image))
    with s.shared_loop(math.prod(taps)) as number:
        row, column = s.unravel(taps, number)
        with s.when(f"({row} < {height})", f"({column} < {width})"):
            term = s.read(image, (n, top + row, left + column, quad))
            s.line(f"{total} = {JOIN[function](total, term)};")
    s.combine([total], "vec4f", JOIN[function])
    with s.when(s.is_leader):
        if function == "max":
            epilogue.write(s, place, real(s, image, total))
        else:
            mean = f"{total} / (f32({height}) * f32({width}))"
            epilogue.write(s, place, real_average(s, image, mean, zero_of(layer.input)))


def _clipped(s: Shader, window: Window, output: Int, size: int) -> tuple[Int, Int]:
    """Where a window starts in the image, and how many of its taps are inside."""
    start = s.named(output * window.stride + -window.before)
    first = s.named(greatest(start, 0))
    return first, s.named(least(start + window.taps, size) + first * -1)
