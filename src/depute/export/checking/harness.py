"""Runs a library's kernels and weights as a Linux program, `harness.c`, which QEMU can run too.

The program reads 64-bit numbers and tensors' bytes:

- the number of the delegate's graph, or -1 for the standalone model, and the number of threads;
- the number of tensors, and for each its size and the bytes that it starts with;
- the number of runs, and for each a list of inputs, with their bytes, and a list of outputs.

It writes the name of its instruction set, a zero byte, and the outputs of each run.
"""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import accumulate
from pathlib import Path

import numpy as np

from depute.choose.accuracy.compare import Values
from depute.choose.samples import Sample
from depute.choose.trial.protocol import TrialError
from depute.choose.workload import Workload
from depute.library import toolchain
from depute.library.contents import Contents
from depute.library.platforms import Platform
from depute.ops.helpers.quantized import zero_of
from depute.system.process import describe_exit


def program(sources: Path, platform: Platform) -> Path:
    """Builds it from the library's own sources, unless it is there already."""
    if not (path := sources / platform.name / "harness").exists():
        objects = []
        for name in ("harness.c", "libc.c"):
            (sources / name).write_bytes((files(__package__) / name).read_bytes())
            objects.append(toolchain.compiled(sources, platform, name).name)
        toolchain.zig(path.parent, "ld.lld", "-static", "-o", path.name, *objects)
    return path


@dataclass(frozen=True)
class Job:
    graph: int
    # Each as it is before the first run.
    tensors: Sequence[np.ndarray]
    # Places in `tensors`: the inputs' by their indices in the model, and the outputs'.
    inputs: dict[int, int]
    outputs: Sequence[int]

    @classmethod
    def standalone(cls, contents: Contents, work: Workload) -> "Job":
        assert contents.standalone
        ends = *contents.standalone.inputs, *contents.standalone.outputs
        stored = work.model.subgraphs[work.subgraph].inputs
        inputs = {tensor.index: place for place, tensor in enumerate(stored)}
        tensors = [np.zeros(tensor.shape, tensor.dtype) for tensor in ends]
        return cls(-1, tensors, inputs, range(len(stored), len(ends)))

    @classmethod
    def delegate(cls, contents: Contents, work: Workload, wanted: Sequence[Values]) -> "Job":
        """For a graph that is taken whole. It is given the tensors that LiteRT would hold."""
        stored = contents.model.subgraphs[work.subgraph]
        number = [graph.stored for graph in contents.delegated if graph.taken].index(stored)
        tensors = [np.zeros(0) if t.data is None else t.data for t in stored.tensors]
        ends = work.samples[0] | {
            t.index: x[0] for t, x in zip(stored.outputs, wanted, strict=True)
        }
        for tensor in stored.tensors:
            if tensor.is_variable:
                tensors[tensor.index] = np.full(tensor.shape, zero_of(tensor), tensor.dtype)
            elif tensor.data is None and tensor.index in ends:
                tensors[tensor.index] = np.zeros_like(ends[tensor.index])
        tensors += (
            t.quantization.scales if t.quantization else np.zeros(0) for t in stored.tensors
        )
        inputs = {tensor.index: tensor.index for tensor in stored.inputs}
        return cls(number, tensors, inputs, [tensor.index for tensor in stored.outputs])

    def request(self, samples: Sequence[Sample], threads: int) -> bytes:
        parts = [_numbers(self.graph, threads, len(self.tensors))]
        for tensor in self.tensors:
            parts += _numbers(tensor.nbytes), tensor.tobytes()
        parts.append(_numbers(len(samples)))
        for sample in samples:
            parts.append(_numbers(len(sample)))
            for index, value in sample.items():
                parts += _numbers(self.inputs[index]), value.tobytes()
            parts.append(_numbers(len(self.outputs), *self.outputs))
        return b"".join(parts)

    def values(self, answer: bytes, runs: int) -> Sequence[Values]:
        blanks = [self.tensors[place] for place in self.outputs] * runs
        starts = accumulate((blank.nbytes for blank in blanks), initial=0)
        arrays = [
            np.frombuffer(answer, blank.dtype, blank.size, start).reshape(blank.shape)
            for blank, start in zip(blanks, starts, strict=False)
        ]
        return [arrays[first :: len(self.outputs)] for first in range(len(self.outputs))]


def run(
    command: Sequence[str | Path],
    job: Job,
    samples: Sequence[Sample],
    instruction_set: str,
    threads: int,
    seconds: float,
) -> Sequence[Values]:
    """Returns each output's values. `command` ends in the program. May raise `TimeoutExpired`."""
    try:
        done = subprocess.run(
            command,
            input=job.request(samples, threads),
            capture_output=True,
            timeout=seconds,
            cwd=Path(command[-1]).parent,  # for a core dump
            env={**os.environ, "DEPUTE_ISA": instruction_set},
        )
    except OSError as error:
        raise TrialError("unavailable", f"{command[0]} cannot start: {error.strerror}") from None
    said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if done.returncode < 0:
        raise TrialError("crashed", f"it crashed with {describe_exit(done.returncode)}")
    if done.returncode and said.startswith("depute: "):
        raise TrialError("failed", f"it failed: {said.removeprefix('depute: ')}")
    if done.returncode:
        raise TrialError("unavailable", f"QEMU failed: {said or describe_exit(done.returncode)}")
    chosen, _, answer = done.stdout.partition(b"\0")
    if chosen.decode() != instruction_set:
        raise TrialError("unavailable", "the CPU that ran it lacks those instructions")
    return job.values(answer, len(samples))


def _numbers(*numbers: int) -> bytes:
    return np.array(numbers, "<i8").tobytes()
