"""What Windows asks of generated code, beyond what other systems do. Any x86 system can run it."""

import ctypes
import re

import llvmlite.binding as llvm
import numpy as np
import pytest

from depute.delegates.simd.codegen import driver
from depute.delegates.simd.codegen.assemble import module_of
from depute.delegates.simd.codegen.link import machine_code, target_machine
from depute.delegates.simd.native import cpu
from depute.delegates.simd.native.code import Executable
from tests.support.assembly import EVERY_ISA


def through_registers(count, middle=""):
    """Loads that many vectors from %data, and later stores them back."""
    lines = [f"%at{i} = getelementptr <4 x i32>, ptr %data, i64 {i}" for i in range(count)]
    lines += [f"%v{i} = load volatile <4 x i32>, ptr %at{i}, align 4" for i in range(count)]
    stores = [f"store volatile <4 x i32> %v{i}, ptr %at{i}, align 4" for i in range(count)]
    return "\n".join([*lines, middle, *stores, "ret void"])


def survives(callee):
    """Whether a caller on Windows finds xmm6 to xmm15 as it left them, after a greedy kernel."""
    system = "win64cc" if hasattr(ctypes, "windll") else "ccc"
    text = f"""
        define void @kernel(ptr %data) nounwind {{ {through_registers(16)} }}
        define void @careless(ptr, ptr, ptr, ptr %job) nounwind {{ ; rcx is the fourth
            %field = getelementptr ptr, ptr %job, i64 3
            %data = load ptr, ptr %field
            call void @kernel(ptr %data)
            ret void
        }}
        define void @caller(ptr %callee, ptr %job, ptr %data) nounwind noredzone {{
            {through_registers(10, "call win64cc void %callee(ptr %job)")}
        }}
        define {system} void @enter(ptr %callee, ptr %job, ptr %data) nounwind {{
            call void @caller(ptr %callee, ptr %job, ptr %data)
            ret void
        }}"""
    codes = machine_code(text, cpu.X86, ()), driver.code(cpu.X86, "win32")
    loaded = [Executable(code) for code in codes]
    at = {
        name: memory.address + offset
        for code, memory in zip(codes, loaded, strict=True)
        for name, offset in code.entries.items()
    }
    zeros, values = np.zeros(64, np.int32), np.arange(1, 41, dtype=np.int32)
    calls = np.array([at["kernel"], zeros.ctypes.data, 0, 0], np.int64)
    tasks = np.array([calls.ctypes.data, calls.ctypes.data + calls.nbytes], np.int64)
    stages = np.array([0, 1, 1], np.int64)
    job = np.array([tasks.ctypes.data, stages.ctypes.data, 0, zeros.ctypes.data], np.int64)
    loaded[0].function("enter", 3)(at[callee], job.ctypes.data, values.ctypes.data)
    return values.tolist() == [*range(1, 41)]


if cpu.host().architecture == cpu.X86:

    def test_the_driver_saves_the_registers_that_kernels_do_not():
        assert survives("run_alone") and not survives("careless")


@pytest.mark.parametrize("name", ["avx2", "neon"])
def test_a_large_frame_touches_each_page_on_its_way_down(name):
    """Windows has one guard page below a stack, and a frame must not step over it."""
    body = "%frame = alloca [12000 x i8]\nstore volatile i8 0, ptr %frame\nret void"
    kernel = type("Kernel", (), dict(text=lambda _: body, declarations=()))()
    target = EVERY_ISA[name]
    module = llvm.parse_assembly(module_of([kernel], target)[0])
    assembly = target_machine(target.architecture, target.features).emit_assembly(module)
    x86, arm = (
        r"subq\s+\$4096, %rsp\s+movq\s+\$0, \(%rsp\)",
        r"#1, lsl #12\s+(str|ldr)\s+xzr, \[sp\]",
    )
    assert len(re.findall(f"{x86}|{arm}", assembly)) == 2, assembly
