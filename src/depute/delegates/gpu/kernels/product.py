"""Matrix products, and the tile of rows by quads of columns that convolutions share with them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from depute.delegates.gpu.epilogue import Epilogue
from depute.delegates.gpu.index import Int, least, quads
from depute.delegates.gpu.kernels.reduce import JOIN, within_axis
from depute.delegates.gpu.routine import ENOUGH_THREADS
from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import View

# A tile of 4 by 2 loads 12 vectors for 32 vector products, and fits a phone's registers.
_ROWS, _QUADS = 4, 2
# So many neighbouring threads share their rows. The next ones share these threads' columns.
_MOST_ABREAST = 16


class Tile(NamedTuple):
    """Where a tile hangs over the edge, it repeats the last row."""

    batch: Int
    rows: list[Int]
    quads: list[Int]
    # Variables, by row and quad.
    sums: list[list[str]]

    @classmethod
    def of(cls, s: Shader, batches: int, rows: int, columns: int, terms: int) -> "Tile":
        """Starts the shader's threads. A team shares the `terms` of a `shared_loop`."""
        width, height = quads(columns), min(rows, _ROWS)
        units = batches * -(-rows // height) * width
        team, wide = s.team_for(units, terms), 1
        if not s.is_compact:
            wide = _QUADS if width % _QUADS == 0 and units >= _QUADS * ENOUGH_THREADS else 1
            height = min(height, 2) if units * team < ENOUGH_THREADS // 2 else height
        elif terms == 1:  # an image's colours, which are read singly
            height = min(height, 2)
        across = width // wide
        abreast = max(n for n in range(1, _MOST_ABREAST + 1) if across % n == 0)
        abreast = abreast if abreast >= 4 else across
        block, batch, down, column = s.threads(
            (across // abreast, batches, -(-rows // height), abreast), team
        )
        # A thread's quads lie apart, so that each of its loads is next to its neighbours'.
        apart, last = s.size(abreast), s.size(rows - 1)
        own = [s.named(apart * (block * wide + i) + column) for i in range(wide)]
        each = [s.named(least(down * height + i, last)) for i in range(height)]
        return cls(batch, each, own, [[s.var("vec4f()") for _ in own] for _ in each])

    def add(self, s: Shader, inputs: Sequence[str], weights: Sequence[Sequence[str]]) -> None:
        """`inputs` has a vector for each row, and `weights`, for each quad, one for each lane."""
        for totals, x in zip(self.sums, inputs, strict=True):
            for total, vectors in zip(totals, weights, strict=True):
                products = " + ".join(f"{w} * {x}[{lane}]" for lane, w in enumerate(vectors))
                s.line(f"{total} += vec4f({products});")

    def finish(self, s: Shader) -> None:
        s.combine([total for row in self.sums for total in row], "vec4f", JOIN["sum"])


def batch_matmul(s: Shader, a: View, b: View, epilogue: Epilogue) -> None:
    """The product of two float tensors that are both computed."""
    (*batches, rows, columns), depth = epilogue.output.shape, a.shape[-1]
    a, b = a.broadcast((*batches, rows, depth)), b.broadcast((*batches, depth, columns))
    tile = Tile.of(s, math.prod(batches), rows, columns, quads(depth))
    batch = s.unravel(batches, tile.batch) if batches else []
    with s.shared_loop(quads(depth)) as step:
        inputs = [
            within_axis(s, s.read(a, (*batch, row, step)), step, depth, "vec4f()")
            for row in tile.rows
        ]
        lanes = [step * 4 + i for i in range(min(depth, 4))]
        lanes = [least(lane, depth - 1) for lane in lanes] if depth % 4 else lanes
        tile.add(s, inputs, [[s.read(b, (*batch, k, quad)) for k in lanes] for quad in tile.quads])
    tile.finish(s)
    with s.when(s.is_leader):
        for row, sums in zip(tile.rows, tile.sums, strict=True):
            for quad, total in zip(tile.quads, sums, strict=True):
                epilogue.write(s, (*batch, row, quad), total)
