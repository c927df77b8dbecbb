"""Compiles a schedule's kernels, and writes down its calls and memory as an image."""

from collections.abc import Iterable, Sequence

import numpy as np

from depute.delegates.simd.build.link import machine_code
from depute.delegates.simd.isa import Isa
from depute.delegates.simd.kernel import Kernel
from depute.delegates.simd.launch.image import Image, Literal, Scratch
from depute.delegates.simd.schedule.stages import Call, Stage, merged
from depute.delegates.simd.view import Buffer, Sliding
from depute.runtime.arena import ALIGNMENT


def assemble(stages: Sequence[Stage], complaints: list[str], isa: Isa, threads: int) -> Image:
    kernels = list(dict.fromkeys(call.kernel for stage in stages for call in stage.calls()))
    module, names = module_of(kernels, isa)
    text, entries = machine_code(module, isa.architecture, isa.features)
    tables = _Tables(kernels, _regions(stages, threads))
    by_stage = [
        [tables.add(task, stage.passes, (entries[names[c.kernel]] for c in task)) for task in tasks]
        for stage in stages
        if (tasks := [task for task in stage.tasks if task])
    ]
    by_stage = merged(by_stage)
    tasks = np.cumsum([0, *(calls for stage in by_stage for calls in stage)], dtype=np.int64)
    starts = np.cumsum([0, *map(len, by_stage)], dtype=np.int64)
    regions = [(type(region).__name__, *region) for region in tables.regions]
    pointers, calls = (b"".join(map(np.ndarray.tobytes, t)) for t in (tables.pointers, tables.calls))
    return Image(text, regions, complaints, pointers, calls, tasks.tobytes(), starts.tobytes())


def module_of(kernels: Sequence[Kernel], isa: Isa) -> tuple[str, dict[Kernel, str]]:
    """LLVM's text, and the name of each kernel's function. Equal ones share it."""
    bodies = {kernel: kernel.text() for kernel in kernels}
    names = {body: f"kernel{i}" for i, body in enumerate(dict.fromkeys(bodies.values()))}
    declarations = {text: None for kernel in kernels for text in kernel.declarations}
    # Windows grows a stack only a page at a time, and does not spare what lies below it.
    attributes = (
        f'nounwind noredzone "probe-stack"="inline-asm" "min-legal-vector-width"="{isa.lanes * 32}"'
    )
    definitions = (
        f"define void @{name}({Kernel.PARAMETERS}) {attributes} {{\n{body}\n}}"
        for body, name in names.items()
    )
    return "\n".join([*declarations, *definitions]), {k: names[b] for k, b in bodies.items()}


def _whole(buffer: Buffer) -> Buffer:
    return buffer.whole if isinstance(buffer, Sliding) else buffer


def _regions(stages: Sequence[Stage], threads: int) -> dict[Buffer, tuple]:
    regions: dict[Buffer, tuple] = {}
    for step, stage in enumerate(stages):
        kernels = dict.fromkeys(call.kernel for call in stage.calls())
        for buffer in (_whole(b) for kernel in kernels for b, _ in kernel.pointers):
            known = regions.get(buffer)
            first = known.first if isinstance(known, Scratch) else step
            size = buffer.footprint + buffer.thread_stride * (threads - 1)
            regions[buffer] = Scratch(size, first, step) if buffer.region is None else buffer.region
    return regions


class _Tables:
    def __init__(self, kernels: Sequence[Kernel], regions: dict[Buffer, tuple]) -> None:
        constants, self._constants_at = bytearray(), {}
        for kernel in kernels:
            constants += bytes(-len(constants) % ALIGNMENT)
            self._constants_at[kernel] = len(constants)
            constants += kernel.constants
        self.regions = [Literal(bytes(constants)), *regions.values()]
        self._numbers = {buffer: number for number, buffer in enumerate(regions, 1)}
        self.pointers: list[np.ndarray] = []
        self.calls: list[np.ndarray] = []
        self._pointer_count = 0

    def add(self, task: Sequence[Call], passes: int, entries: Iterable[int]) -> int:
        """Returns the number of calls. A loop has them all again for each pass."""
        pointers, calls = list[tuple[int, int, int]](), []
        for (kernel, first, last, shifts), entry in zip(task, entries, strict=True):
            calls.append((entry, self._pointer_count + len(pointers), first, last))
            pointers.append((0, self._constants_at[kernel], 0))
            for buffer, offset in kernel.pointers:
                step = buffer.step if isinstance(buffer, Sliding) else 0
                place = offset + shifts.get(buffer, 0)
                pointers.append((self._numbers[_whole(buffer)], place, step))
        numbers, table = np.arange(passes, dtype=np.int64)[:, None, None], np.array(pointers)
        self.pointers.append(table[:, :2] + numbers * (table[:, 2:] * [0, 1]))
        self.calls.append(np.array(calls) + numbers * [0, len(pointers), 0, 0])
        self._pointer_count += passes * len(pointers)
        return passes * len(calls)
