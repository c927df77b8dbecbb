"""Python on other CPUs, through QEMU. It shows that code is right, and nothing about its speed."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.peer import ROOT

ARM_PYTHON = ROOT / ".venv" / "arm"
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")


def emulated_python(folder, architecture, core):
    """A script that stands for `python`. It is also its own `sys.executable`."""
    qemu, script = shutil.which(f"qemu-{architecture}"), folder / f"python-on-{core}"
    if not qemu:
        pytest.skip("QEMU is not here: install qemu-user")
    if architecture == "aarch64":
        if not (ARM_PYTHON.is_dir() and ARM_LIBRARIES.is_dir()):
            pytest.skip("there is no Python for Arm: install libc6-arm64-cross, and `make arm`")
        options = "-L", ARM_LIBRARIES, ARM_PYTHON / "bin" / "python"
    else:
        options = (sys.executable,)
    command = qemu, "-cpu", core, "-E", f"PYTHONEXECUTABLE={script}", *options
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    script.chmod(0o755)
    return script
