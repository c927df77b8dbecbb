"""Compiles kernels, gives their buffers addresses, and runs them all in one native call."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from depute.delegates.simd.ir import Function
from depute.delegates.simd.isa import Isa
from depute.delegates.simd.kernel import Fault, Kernel
from depute.delegates.simd.view import Buffer, Sliding
from depute.errors import InvokeError
from depute.runtime import arena

_POINTER = ctypes.sizeof(ctypes.c_void_p)
_llvm_lock = threading.RLock()


class Stage(NamedTuple):
    """Kernels that run in order, once or in a loop."""

    kernels: Sequence[Kernel]
    passes: int = 1


class Faults:
    """What kernels may find wrong with their data. They go on safely, and leave a number here."""

    def __init__(self) -> None:
        self.flags = np.zeros(2, np.int32)
        self.complaints: list[str] = []
        self._buffer = Buffer.of(self.flags)

    def add(self, complaint: str) -> Fault:
        self.complaints.append(complaint)
        return Fault(self._buffer, len(self.complaints))


class Program:
    def __init__(self, stages: Sequence[Stage], isa: Isa) -> None:
        kernels = [kernel for stage in stages for kernel in stage.kernels]
        driver = _driver(sum(len(stage.kernels) * stage.passes for stage in stages))
        engine, addresses = _compile([*kernels, driver], isa)
        # Held from outside: the cycle collector might free LLVM's context before its engine.
        weakref.finalize(self, engine.close).atexit = False
        self._arrays = _memory(stages)
        self._held: list[np.ndarray] = []
        calls = [
            np.hstack(
                [self._calls(kernel, addresses[kernel], stage.passes) for kernel in stage.kernels]
            )
            for stage in stages
        ]
        self._table = np.concatenate([np.zeros(0, np.uintp), *(rows.ravel() for rows in calls)])
        self._run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(addresses[driver])

    def runner(self, faults: Faults) -> Callable[[], None]:
        """The call releases the GIL."""
        start, flags = ctypes.c_void_p(self._table.ctypes.data), faults.flags.data

        def run() -> None:
            self._run(start)
            if number := flags[0]:
                flags[0] = 0
                raise InvokeError(faults.complaints[number - 1])

        return run

    def _calls(self, kernel: Kernel, address: int, passes: int) -> np.ndarray:
        """(function, arguments) for each pass."""
        constants = _aligned_copy(kernel.constants)
        firsts = [self._arrays[_whole(b)].ctypes.data + offset for b, offset in kernel.pointers]
        steps = [buffer.step if isinstance(buffer, Sliding) else 0 for buffer, _ in kernel.pointers]
        numbers = np.arange(passes, dtype=np.uintp)[:, None]
        arguments = np.array([constants.ctypes.data, *firsts], np.uintp)
        arguments = arguments + numbers * np.array([0, *steps], np.uintp)
        self._held += [constants, arguments]
        rows = np.array([address, arguments.ctypes.data], np.uintp)
        return rows + numbers * np.array([0, arguments[0].nbytes], np.uintp)


def _whole(buffer: Buffer) -> Buffer:
    return buffer.whole if isinstance(buffer, Sliding) else buffer


def _driver(calls: int) -> Function:
    """Walks a table of (function, arguments)."""
    f = Function()
    if calls:
        with f.loop(calls) as i:
            slots = (f.address("%arguments", (i * 2 + j) * _POINTER) for j in (0, 1))
            function, arguments = (f.value(f"load ptr, ptr {slot}") for slot in slots)
            f.statement(f"call void {function}(ptr {arguments})")
    return f


def _memory(stages: Sequence[Stage]) -> dict[Buffer, np.ndarray]:
    arrays, blocks = {}, dict[Buffer, arena.Block]()
    for step, stage in enumerate(stages):
        for buffer in (_whole(b) for kernel in stage.kernels for b, _ in kernel.pointers):
            if buffer.array is not None:
                arrays[buffer] = buffer.array
            else:
                first = blocks[buffer].first if buffer in blocks else step
                blocks[buffer] = arena.Block(buffer.size, first, step)
    return arrays | dict(zip(blocks, arena.allocate(list(blocks.values())), strict=True))


def _aligned_copy(content: bytearray) -> np.ndarray:
    array = arena.aligned(len(content))
    array[:] = np.frombuffer(content, np.uint8)
    return array


def _compile(
    functions: Sequence[Function], isa: Isa
) -> tuple[llvm.ExecutionEngine, dict[Function, int]]:
    """The engine that owns the code, and each function's address. Equal ones share it."""
    bodies = {function: function.text() for function in functions}
    names = {body: f"kernel{i}" for i, body in enumerate(dict.fromkeys(bodies.values()))}
    declarations = {text: None for function in functions for text in function.declarations}
    width = f'"min-legal-vector-width"="{isa.lanes * 32}"'
    definitions = (
        f"define void @{name}(ptr %arguments) nounwind {width} {{\n{body}\n}}"
        for body, name in names.items()
    )
    with _llvm_lock:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # A context of its own, since LLVM frees constants only with their context.
        module = llvm.parse_assembly(
            "\n".join([*declarations, *definitions]), llvm.create_context()
        )
        module.verify()
        _check_intrinsics(module)
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            features=",".join(f"+{feature}" for feature in isa.features), opt=2, jit=True
        )
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return engine, {f: engine.get_function_address(names[body]) for f, body in bodies.items()}


def _check_intrinsics(module: llvm.ModuleRef) -> None:
    """A name that LLVM lacks would become a call to address 0. Those it knows get attributes."""
    for function in module.functions:
        if function.is_declaration and not any(function.attributes):
            raise RuntimeError(f"LLVM {llvm.llvm_version_info[0]} has no intrinsic {function.name}")
