"""Tuning and using a choice on a made-up machine, whose name is a part of the stored file's.

depute asks for that name once, so each call needs a new process.
"""

import builtins
import io
import os
import platform

import numpy as np

import depute
from tests.support.graphs import Graph
from tests.support.plugins import Sound

INTEL = "Intel64 Family 6 Model 154 Stepping 3, GenuineIntel"
# The system, the architecture, and the text of /proc/cpuinfo.
MACHINES = {
    "desktop": ("Linux", "x86_64", "model\t\t: 97\nmodel name\t: Some  CPU @ 3.00GHz\n" * 2),
    "board": ("Linux", "aarch64", "CPU part\t: 0xd0b\n\nCPU part\t: 0xd05\n"),
    "windows": ("Windows", "AMD64", None),
}
SHAPE, THREADS = (3, 5), 2


def pretend(name):
    system, architecture, cpuinfo = MACHINES[name]
    real = open

    def fake(path, *arguments, **keywords):
        if str(path) != "/proc/cpuinfo":
            return real(path, *arguments, **keywords)
        if cpuinfo is None:
            raise FileNotFoundError(path)
        return io.StringIO(cpuinfo)

    builtins.open = io.open = fake
    platform.system, platform.machine = lambda: system, lambda: architecture
    platform.processor, os.cpu_count = lambda: INTEL * (system == "Windows"), lambda: 8


def model():
    """`simd` did not take this, so another delegate is chosen however fast that is."""
    g = Graph()
    g.add("REVERSE_SEQUENCE", x := g.input([1, 5]), g.constant([2] * 5), batch_dim=1, like=x)
    return g.content()


def tune(machine, path):
    pretend(machine)
    result = depute.tune(path, delegates="sound", threads=THREADS, input_shapes=[SHAPE])
    assert result.stored and result.chosen.delegate == "sound"


def use(machine, path):
    """Prints the delegate and the number of threads that "auto" comes to."""
    pretend(machine)
    Sound.after = lambda self, partition, _: print(self.name, partition.num_threads)
    depute.Interpreter(path, delegates=["auto", "reference"], strict=True)(np.zeros(SHAPE))
