"""Reads and writes at indices that are data. Each index is held inside its axis before use."""

from collections.abc import Mapping
from operator import add

from depute.delegates.simd.epilogue import Epilogue
from depute.delegates.simd.ir import Int, element_of
from depute.delegates.simd.kernel import Fault, Kernel, Place
from depute.delegates.simd.real import read_real
from depute.delegates.simd.view import View


def gather(k: Kernel, table: View, indices: View, fault: Fault, epilogue: Epilogue) -> None:
    *grid, inner = epilogue.output.shape
    with k.loops(grid) as (batch, outer, j):
        position = [
            k.inside(_index(k, indices, batch, j, axis), size - 1, fault)
            for axis, size in enumerate(table.shape[2:-1])
        ]
        with k.blocks(inner, most=4) as spans:
            found = [read_real(k, table, span.at(batch, outer, *position)) for span in spans]
            epilogue.write(k, [span.at(batch, outer, j) for span in spans], found)


def update_slice(
    k: Kernel, update: View, start: View, faults: Mapping[int, Fault], epilogue: Epilogue
) -> None:
    """The epilogue's output is the whole target."""
    target = epilogue.output
    first = [
        k.inside(_index(k, start, axis), whole - part, faults.get(axis))
        for axis, (whole, part) in enumerate(zip(target.shape, update.shape, strict=True))
    ]
    with k.loops(update.shape[:-1]) as row, k.blocks(update.shape[-1], most=4) as spans:
        sources = [span.at(*row) for span in spans]
        places = [Place(tuple(map(add, first, at)), width) for at, width in sources]
        epilogue.write(k, places, [read_real(k, update, source) for source in sources])


def _index(k: Kernel, indices: View, *coordinates: Int) -> Int:
    return k.load_index(k.locate(indices, coordinates), element_of(indices.dtype))
