"""Python on other CPUs, through QEMU. It shows that code is right, and nothing about its speed."""

import platform
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.peer import ROOT

ARM_PYTHON = ROOT / ".venv" / "arm"
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")
# Pointer authentication and SVE are slow to emulate, and `simd` uses neither.
NEWEST_ARM = "max,pauth=off,sve=off"


def emulated_python(architecture, core):
    """The command that stands for `python`. A program that it starts would not be emulated."""
    if not (qemu := shutil.which(f"qemu-{architecture}")):
        pytest.skip("QEMU is not here: install qemu-user")
    if architecture == platform.machine():
        return qemu, "-cpu", core, sys.executable
    if architecture != "aarch64" or not (ARM_PYTHON.is_dir() and ARM_LIBRARIES.is_dir()):
        pytest.skip(f"no Python for {architecture}: install libc6-arm64-cross, and `make arm`")
    return qemu, "-cpu", core, "-L", ARM_LIBRARIES, ARM_PYTHON / "bin" / "python"
