"""Compiles kernels, gives their buffers addresses, and runs them all in one native call."""

import ctypes
import threading
from collections.abc import Sequence

import llvmlite.binding as llvm
import numpy as np

from depute.delegates.simd.ir import Function
from depute.delegates.simd.isa import Isa
from depute.delegates.simd.kernel import Kernel
from depute.delegates.simd.view import Buffer
from depute.runtime import arena

_POINTER = ctypes.sizeof(ctypes.c_void_p)
_llvm_lock = threading.RLock()


class Program:
    def __init__(self, kernels: Sequence[Kernel], isa: Isa) -> None:
        bodies, driver = [kernel.text() for kernel in kernels], _driver(len(kernels))
        self._engine, addresses = _compile([*kernels, driver], [*bodies, driver.text()], isa)
        self._arrays = _memory(kernels)
        self._constants = [_aligned_copy(kernel.constants) for kernel in kernels]
        self._arguments = [
            np.array(
                [constants.ctypes.data]
                + [self._arrays[buffer].ctypes.data + offset for buffer, offset in kernel.pointers],
                np.uintp,
            )
            for kernel, constants in zip(kernels, self._constants, strict=True)
        ]
        calls = zip(bodies, self._arguments, strict=True)
        self._table = np.array([(addresses[body], a.ctypes.data) for body, a in calls], np.uintp)
        self._start = ctypes.c_void_p(self._table.ctypes.data)
        self._run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(addresses[driver.text()])

    def __call__(self) -> None:
        self._run(self._start)


def _driver(calls: int) -> Function:
    """Walks a table of (function, arguments)."""
    f = Function()
    if calls:
        with f.loop(calls) as i:
            slots = (f.address("%arguments", (i * 2 + j) * _POINTER) for j in (0, 1))
            function, arguments = (f.value(f"load ptr, ptr {slot}") for slot in slots)
            f.statement(f"call void {function}(ptr {arguments})")
    return f


def _memory(kernels: Sequence[Kernel]) -> dict[Buffer, np.ndarray]:
    arrays, blocks = {}, dict[Buffer, arena.Block]()
    for step, kernel in enumerate(kernels):
        for buffer, _ in kernel.pointers:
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
    functions: Sequence[Function], bodies: Sequence[str], isa: Isa
) -> tuple[object, dict[str, int]]:
    """The engine that owns the code, and the address of each distinct body."""
    names = {body: f"kernel{number}" for number, body in enumerate(dict.fromkeys(bodies))}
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
        return engine, {body: engine.get_function_address(name) for body, name in names.items()}


def _check_intrinsics(module: llvm.ModuleRef) -> None:
    """A name that LLVM lacks would become a call to address 0. Those it knows get attributes."""
    for function in module.functions:
        if function.is_declaration and not any(function.attributes):
            raise RuntimeError(f"LLVM {llvm.llvm_version_info[0]} has no intrinsic {function.name}")
