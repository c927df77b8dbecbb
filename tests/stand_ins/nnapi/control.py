"""Builds the stand-in for NNAPI, and steers it."""

import ctypes
import fcntl
import json
import os
import subprocess
from functools import cache
from pathlib import Path

from tests.support.peer import ROOT, published

LEVELS = (27, 28, 29, 30, 31)
UNKNOWN, OTHER, CPU, GPU, ACCELERATOR = range(5)


def android_data(name):
    """Android's ABI and conformance cases lie beside the published models."""
    return published("..") / "nnapi" / name


@cache
def abi():
    return json.loads(android_data("abi.json").read_text())


@cache
def codes(enum):
    return {n.removeprefix("ANEURALNETWORKS_"): code for n, code in abi()["enums"][enum].items()}


@cache
def newest_library():
    (ROOT / "build").mkdir(exist_ok=True)
    # A make that runs these tests would hand on its options, and have this one name its folder.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS"))}
    with open(ROOT / "build" / "nnapi.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        said = subprocess.check_output(["make", "nnapi-stand-in"], cwd=ROOT, env=environment)
    return Path(os.fsdecode(said.splitlines()[-1]))


class StandIn:
    """It starts with the devices "stand-in-npu" and "nnapi-reference"."""

    def __init__(self, level):
        self.path = newest_library().parents[1] / str(level) / newest_library().name
        self.library = library = ctypes.CDLL(str(self.path))
        library.StandIn_trace.restype = library.StandIn_violations.restype = ctypes.c_char_p
        library.StandIn_reset()
        self._already_live = library.StandIn_liveObjects()

    def remove_devices(self):
        self.library.StandIn_removeDevices()

    def add_device(self, name, type, level=0, floats=True, lacks=(), version="1"):
        """`lacks` has codes of operations. A `level` of 0 is the library's."""
        texts = name.encode(), version.encode()
        number = self.library.StandIn_addDevice(*texts, type, level, floats)
        for code in lacks:
            self.library.StandIn_withhold(number, code)

    def fail(self, nth, status):
        """Counts the calls that return a status, from 1. With 0, none fails."""
        self.library.StandIn_fail(nth, status)

    def clear_logs(self):
        self.library.StandIn_clearLogs()

    def noted(self, start):
        """The rest of each line of the trace that starts so."""
        return [line.removeprefix(start) for line in self.trace if line.startswith(start)]

    @property
    def trace(self):
        return self.library.StandIn_trace().decode().splitlines()

    @property
    def violations(self):
        return self.library.StandIn_violations().decode().splitlines()

    @property
    def live_objects(self):
        return self.library.StandIn_liveObjects() - self._already_live
