"""A partition as one compiled function."""

import threading
from collections.abc import Sequence
from functools import partial

import mlx.core as mx
import numpy as np

from depute.delegates.metal.arithmetic import DTYPES
from depute.delegates.metal.trace import Trace
from depute.delegates.metal.weights import Constants
from depute.errors import InvokeError
from depute.lower import primitives as p
from depute.runtime.delegate import Partition

# (landmarks, outputs, faults)
Traced = tuple[list[mx.array], list[mx.array], list[tuple[str, mx.array]]]


class Program:
    """Use it only with the device in use."""

    def __init__(
        self,
        partition: Partition,
        primitives: Sequence[p.Primitive],
        constants: Constants,
        in_halves: bool,
    ) -> None:
        rounded = *partition.inputs, *p.roundable(partition.nodes, primitives)
        halves = {tensor for tensor in rounded if in_halves and tensor.type == "FLOAT32"}

        def traced(inputs: list[mx.array]) -> Traced:
            given = dict(zip(partition.inputs, inputs, strict=True))
            trace = Trace(given, constants, halves, set(partition.outputs))
            with np.errstate(all="ignore"):  # a file's scales may overflow
                trace.add(primitives)
            return trace.landmarks, [*map(trace.exact, partition.outputs)], trace.faults

        self._function, self._compiled = traced, threading.local()
        # This traces it and computes nothing, so that a fault shows before the first run.
        self._call([mx.zeros(tensor.shape, DTYPES[tensor.type]) for tensor in partition.inputs])

    def run(self, inputs: list[mx.array]) -> list[mx.array]:
        outputs, faults = self._call(inputs)[1:]
        mx.eval(outputs, [applies for _, applies in faults])
        for message, applies in faults:
            if applies.item():
                raise InvokeError(message)
        return outputs

    def _call(self, inputs: list[mx.array]) -> Traced:
        # MLX keeps a trace for each thread, by the function's address, and forgets only the last
        # thread's. So each has a function of its own, or a later one might inherit its trace.
        if not hasattr(self._compiled, "function"):
            self._compiled.function = mx.compile(partial(self._function))
        return self._compiled.function(inputs)
