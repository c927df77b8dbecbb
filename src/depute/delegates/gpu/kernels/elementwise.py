"""An epilogue alone, which is also how data is copied and filled, and packing for the host."""

import math

from depute.delegates.gpu.epilogue import Epilogue
from depute.delegates.gpu.index import least, quads
from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import View


def elementwise(s: Shader, epilogue: Epilogue) -> None:
    epilogue = epilogue.collapsed()
    *outer, extent = epilogue.output.shape
    epilogue.write(s, s.threads([*outer, quads(extent)]))


def pack(s: Shader, source: View, target: View) -> None:
    """Into a type that WGSL lacks. A thread makes one word, or the two of an INT64."""
    count, size = math.prod(source.shape), target.dtype.itemsize
    source, per_thread = source.reshaped((count,)), max(4 // size, 1)
    (word,) = s.threads([-(-count // per_thread)])
    values = [
        s.read_one(source, [least(word * per_thread + i, count - 1)]) for i in range(per_thread)
    ]
    if size == 8:
        words = s.array(target.buffer, "vec2i", is_written=True)
        s.line(f"{words}[{word}] = vec2({values[0]}, {values[0]} >> 31u);")
        return
    zero = s.number(target.zero, "i32")
    parts = (
        f"((u32(i32({value}) + {zero}) & {256**size - 1}u) << {8 * size * i}u)"
        for i, value in enumerate(values)
    )
    s.line(f"{s.array(target.buffer, 'u32', is_written=True)}[{word}] = {' | '.join(parts)};")
