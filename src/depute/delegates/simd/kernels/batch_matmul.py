"""Products of two float tensors that are both computed, so that neither can be packed."""

from depute.delegates.simd.emit.epilogue import Epilogue
from depute.delegates.simd.emit.kernel import Kernel
from depute.delegates.simd.emit.real import Real
from depute.delegates.simd.plan.tiling import choose_tile, panel_width
from depute.delegates.simd.view import View


def batch_matmul(k: Kernel, a: View, b: View, epilogue: Epilogue) -> None:
    (*batches, rows, columns), depth = epilogue.output.shape, a.shape[-1]
    a, b = a.broadcast((*batches, rows, depth)), b.broadcast((*batches, depth, columns))
    tile = choose_tile(k.isa, a.dtype, (rows,), columns, depth)
    width = min(tile.panels * panel_width(k.isa, a.dtype, columns), columns)
    with k.nest([*batches, -(-columns // width)]) as (*batch, number):
        with k.tiles(rows, tile.pixels) as (_, row):
            spans = k.spans(k.tile_start(number, columns, width), width)
            sums = [k.literal(0, "float", k.lanes)] * (tile.pixels * len(spans))
            with k.loop(depth, carry=sums) as step:
                for r in range(tile.pixels):
                    x = k.load_splat(k.locate(a, (*batch, row + r, step)), "float")
                    for v, span in enumerate(spans):
                        w = k.read(b, span.at(*batch, step))
                        sums[r * len(spans) + v] = x.fma(w, sums[r * len(spans) + v])
            places = [span.at(*batch, row + r) for r in range(tile.pixels) for span in spans]
            epilogue.write(k, places, [Real(total) for total in sums])
