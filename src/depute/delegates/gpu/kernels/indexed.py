"""Reads and writes at indices that are data. Each index is held inside its axis before use."""

from collections.abc import Mapping, Sequence

from depute.delegates.gpu.epilogue import Epilogue, real
from depute.delegates.gpu.index import Index, Int, quads
from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import View
from depute.lower.workspace import Fault


def gather(s: Shader, table: View, indices: View, fault: Fault, epilogue: Epilogue) -> None:
    *grid, inner = epilogue.output.shape
    batch, outer, j, quad = place = s.threads((*grid, quads(inner)))
    position = [
        _inside(s, indices, (batch, j, axis), size - 1, fault)
        for axis, size in enumerate(table.shape[2:-1])
    ]
    epilogue.write(s, place, real(s, table, s.read(table, (batch, outer, *position, quad))))


def take_slice(s: Shader, source: View, start: View, fault: Fault, epilogue: Epilogue) -> None:
    *outer, extent = shape = epilogue.output.shape
    place = s.threads((*outer, quads(extent)))
    part = _window(s, source, shape, start, dict.fromkeys(range(len(shape)), fault))
    epilogue.write(s, place, real(s, part, s.read(part, place)))


def update_slice(
    s: Shader, update: View, start: View, faults: Mapping[int, Fault], epilogue: Epilogue
) -> None:
    """The epilogue's output is the whole target."""
    place = s.threads((*update.shape[:-1], quads(update.shape[-1])))
    part = _window(s, epilogue.output, update.shape, start, faults)
    epilogue.each_view(lambda _: part).write(s, place, real(s, update, s.read(update, place)))


def _window(
    s: Shader, whole: View, shape: Sequence[int], start: View, faults: Mapping[int, Fault]
) -> View:
    part = whole[tuple(slice(size) for size in shape)]
    for axis, (size, taken) in enumerate(zip(whole.shape, shape, strict=True)):
        first = _inside(s, start, [axis], size - taken, faults.get(axis))
        part = part.moved(axis, first) if size > taken else part
    return part


def _inside(s: Shader, indices: View, at: Sequence[Int], last: int, fault: Fault | None) -> Index:
    """The index, held between 0 and `last`. If that changes it, the fault is recorded."""
    index = s.read_one(indices, at)
    held = s.let(f"clamp({index}, 0, {last})")
    if fault:
        with s.when(f"{held} != {index}"):
            flags = s.array(fault.flags, "atomic<i32>", is_written=True)
            s.line(f"atomicMax(&{flags}[0], {s.number(fault.number, 'i32')});")
    return Index(held)
