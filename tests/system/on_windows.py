"""Tests that only Windows' Python can pass. `test_wine.py` runs them, as can pytest on Windows."""

import ctypes
import gc
import json
import platform
import shutil
import struct
import sysconfig

import numpy as np
import pytest

import depute
from depute.cli import main
from depute.delegates.simd import isa
from depute.delegates.simd.launch import pool
from depute.delegates.simd.native import cpu
from depute.delegates.simd.native.code import Code, Executable
from depute.system import machine, windows
from tests.support.delegates import line
from tests.support.environments import python
from tests.support.graphs import owners
from tests.support.peer import published

MACAW = 89


@pytest.mark.parametrize("name", ["mobilenet_v2_int8", "mobilenet_v2_uint8"])
def test_mobilenet_on_two_threads(name, monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)
    pool._idle.clear()
    it = depute.Interpreter(published(f"{name}.tflite"), num_threads=2, strict=True)
    assert it(np.load(published("inputs/parrot_224_uint8.npy"))).argmax() == MACAW
    assert set(owners(it)) == {"simd"} and pool._idle[2]


def command(capsys, *arguments):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*map(str, arguments), "--json"])
    return json.loads(capsys.readouterr().out)


def test_check(capsys):
    model, parrot = published("mobilenet_v2_int8.tflite"), published("inputs/parrot.jpg")
    result = command(capsys, "check", model, "--delegate", "simd", "--input", parrot)
    assert [(each["status"], each["share"]) for each in result["reports"]] == [("ok", 1)]


def test_tune_measures_memory_and_stores_its_choice(choices, hurried):
    result = depute.tune(line(2).content(), delegates="simd", threads=1)
    assert result.chosen.delegate == "simd" and 10 << 20 < result.chosen.peak_memory_bytes < 1 << 30
    assert result.stored in map(str, choices.iterdir())


def test_a_second_process_finds_the_kernels_in_local_app_data(tmp_path, monkeypatch):
    monkeypatch.delenv("DEPUTE_CACHE")
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path))
    program = f"""if True:
        import sys, numpy, depute
        it = depute.Interpreter({str(published("mlperf_ic_resnet8_f32.tflite"))!r}, strict=True)
        cat = numpy.load({str(published("inputs/cat_32_f32.npy"))!r})
        print(it(cat).argmax(), it.delegation.nodes[0].delegate, "llvmlite.binding" in sys.modules)
    """
    assert [python(program).stdout for _ in range(2)] == ["3 simd True\n", "3 simd False\n"]
    assert any((tmp_path / "depute" / "kernels").iterdir())


def state_and_protection(address):
    """From MEMORY_BASIC_INFORMATION."""
    found = ctypes.create_string_buffer(48)
    assert ctypes.windll.kernel32.VirtualQuery(ctypes.c_void_p(address), found, len(found))
    return struct.unpack_from("<32xII", found)


def test_code_is_not_writable_and_is_freed():
    committed, free, execute_read = 0x1000, 0x10000, 0x20
    executable = Executable(Code(bytes(5000), {}))
    last = executable.address + 4999
    assert state_and_protection(last) == (committed, execute_read)
    del executable
    assert state_and_protection(last)[0] == free


def test_windows_accepts_the_job():
    """`become_child` would carry on without one."""
    windows.join_new_job(64 << 30)
    is_in_job = ctypes.c_int()
    ctypes.windll.kernel32.IsProcessInJob(ctypes.c_void_p(-1), None, ctypes.byref(is_in_job))
    assert is_in_job


@pytest.fixture
def arm_pc(monkeypatch):
    """As there, `platform` names the hardware. The CPU that is found must not be remembered."""
    monkeypatch.setattr(platform, "machine", lambda: "ARM64")
    monkeypatch.setattr(cpu, "host", cpu.host.__wrapped__)


def test_an_emulated_x64_python_gets_x86_code(arm_pc):
    assert cpu.host().architecture == cpu.X86
    assert machine.machine.__wrapped__().endswith("Windows AMD64")


@pytest.mark.parametrize(
    ("present", "name"), [((), "neon"), ((43,), "neon-dot"), ((43, 66), "neon-i8mm")]
)
def test_an_arm64_python_gets_what_the_cpu_has(arm_pc, present, name, monkeypatch):
    """The numbers are winnt.h's PF_ARM_V82_DP and PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE."""
    monkeypatch.setattr(sysconfig, "get_platform", lambda: "win-arm64")
    monkeypatch.setattr(ctypes.windll.kernel32, "IsProcessorFeaturePresent", present.__contains__)
    assert isa.select().name == name


def test_a_model_file_can_be_deleted_after_close(tmp_path):
    path = tmp_path / "model.tflite"
    shutil.copyfile(published("mlperf_ic_resnet8_f32.tflite"), path)
    gc.disable()
    try:
        it = depute.Interpreter(path, strict=True)
        assert it(np.load(published("inputs/cat_32_f32.npy"))).argmax() == 3
        it.close()
        path.unlink()
    finally:
        gc.enable()
    assert not path.exists()
