"""Products of two float tensors that are both computed."""

import math

from depute.delegates.gpu.epilogue import Epilogue
from depute.delegates.gpu.index import least, quads
from depute.delegates.gpu.kernels.product import Tile
from depute.delegates.gpu.kernels.reduce import within_axis
from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import View


def batch_matmul(s: Shader, a: View, b: View, epilogue: Epilogue) -> None:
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
