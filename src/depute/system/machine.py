"""Tells one kind of computer from another."""

import ctypes
import os
import platform
import sys
from contextlib import suppress
from functools import cache

# x86 has the first. Arm boards and phones have some of the others.
_CPU_FIELDS = "model name", "Model", "Hardware", "CPU part"


@cache
def machine() -> str:
    """Describes this computer. Stored choices are found by this text, so it must not change."""
    return f"{_processor()}, {os.cpu_count() or 1} CPUs, {platform.system()} {architecture()}"


def architecture() -> str:
    """Returns the architecture that this Python was built for, named as by `platform.machine`.

    On Windows that function names the hardware, which may be an Arm CPU that emulates x86.
    """
    if sys.platform == "win32":
        import sysconfig

        if (built_for := sysconfig.get_platform()) in ("win-amd64", "win-arm64"):
            return built_for.removeprefix("win-").upper()
    return platform.machine()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def android_level() -> int | None:
    """Returns the system's API level, if it is Android."""
    if sys.platform not in ("android", "linux"):
        return None
    if read := getattr(ctypes.CDLL(None), "__system_property_get", None):
        read(b"ro.build.version.sdk", value := ctypes.create_string_buffer(92))
        return int(value.value) if value.value.isdigit() else None
    return None


def _processor() -> str:
    with suppress(OSError):
        if platform.system() == "Darwin":
            import subprocess

            command = "/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"
            return subprocess.run(command, capture_output=True, text=True).stdout.strip()
        with open("/proc/cpuinfo", errors="replace") as file:
            pairs = [[" ".join(part.split()) for part in line.split(":", 1)] for line in file]
        for wanted in _CPU_FIELDS:
            if values := {pair[-1] for pair in pairs if pair[0] == wanted}:
                return " + ".join(sorted(values))
    return platform.processor() or "unknown CPU"
