"""Delegates that go wrong in the ways that trials are for, to be installed by entry point."""

import ctypes
import os
import time
from dataclasses import replace

import numpy as np

import depute
from depute.delegates import Reference


class Sound(depute.Delegate):
    name, device = "sound", "a stand-in"

    def refusal(self, node):
        return None

    def prepare(self, partition, inputs, outputs):
        compute = Reference().prepare(partition, inputs, outputs)

        def run():
            compute()
            self.after(partition, outputs)

        return run

    def after(self, partition, outputs):
        pass


class Wrong(Sound):
    """Computes one operator as another."""

    name = "wrong"

    def __init__(self, op="ADD", instead="SUB"):
        self.op, self.instead = op, instead

    def prepare(self, partition, inputs, outputs):
        nodes = [replace(n, op=self.instead) if n.op == self.op else n for n in partition.nodes]
        return super().prepare(replace(partition, nodes=tuple(nodes)), inputs, outputs)


class Crashing(Sound):
    name = "crashing"

    def after(self, partition, outputs):
        ctypes.string_at(1)


class Hanging(Sound):
    name = "hanging"

    def after(self, partition, outputs):
        ctypes.PyDLL(None).pause()  # it keeps the GIL, as a stuck driver may


class Fading(Sound):
    """Fast for its first second."""

    name, began = "fading", None

    def after(self, partition, outputs):
        self.began = self.began or time.monotonic()
        if time.monotonic() > self.began + float(os.environ.get("FADES_AFTER", 1)):
            time.sleep(float(os.environ.get("FADES_BY", 0.05)))


class Garbage(Sound):
    """Once it has run this often."""

    name = "garbage"

    def __init__(self, good_runs=0):
        self.good_runs = good_runs

    def after(self, partition, outputs):
        self.good_runs -= 1
        if self.good_runs < 0:
            outputs[0][...] = np.nan if outputs[0].dtype.kind == "f" else 77


def install(folder, **entries):
    """As pip would. The folder then has to be on the path."""
    info = folder / "plugin-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    lines = (f"{name} = {target}\n" for name, target in entries.items())
    (info / "entry_points.txt").write_text("[depute.delegates]\n" + "".join(lines))


ENTRIES = {
    kind.name: f"{__name__}:{kind.__name__}"
    for kind in (Sound, Wrong, Crashing, Hanging, Fading, Garbage)
}
