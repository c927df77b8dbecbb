"""The device, constants and bindings of one `Metal`, from its first use until it is closed."""

from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import mlx.core as mx
import numpy as np

from depute.delegates.metal import attention, limits
from depute.delegates.metal.binding import BoundArray
from depute.delegates.metal.custom import CustomOps, custom_code, try_out
from depute.delegates.metal.device import open_device
from depute.delegates.metal.program import Program
from depute.delegates.metal.weights import GROUP_SIZES, Constants
from depute.lower import Capabilities, lower, lower_node, refusal_of
from depute.lower.primitives import Custom
from depute.model import Node, Shape
from depute.runtime.delegate import Arrays, Call, Partition


class Session:
    def __init__(self, in_halves: bool, custom_ops: CustomOps) -> None:
        self.device = open_device()
        self._in_halves, self._constants = in_halves, Constants()
        custom = partial(custom_code, custom_ops, self.device.has_metal)
        self._capabilities = Capabilities(attention.takes, min(GROUP_SIZES), limits.fits, custom)
        # The runtime holds them. They are by the place of the array that they stand for.
        self._bindings = WeakValueDictionary[tuple[int, Shape], BoundArray]()

    def refusal(self, node: Node) -> str | None:
        return refusal_of(node, self._check)

    def prepare(self, partition: Partition, inputs: Arrays, outputs: Arrays) -> Call:
        primitives = lower(partition, self._capabilities)
        with self.device.in_use():
            program = Program(partition, primitives, self._constants, self._in_halves)
        sources, targets = ([(x, _place(x)) for x in arrays] for arrays in (inputs, outputs))

        def run() -> None:
            with self.device.in_use():
                values = program.run([self._read(*source) for source in sources])
                for (array, place), value in zip(targets, values, strict=True):
                    if bound := self._bindings.get(place):
                        bound.write(value)
                    else:
                        array[...] = value

        return run

    def bind(self, array: np.ndarray, buffer: Any) -> BoundArray:
        binding = self._bindings[_place(array)] = BoundArray(self.device, array, buffer)
        return binding

    def _check(self, node: Node) -> None:
        limits.check(primitives := lower_node(node, self._capabilities))
        if isinstance(primitives[0], Custom):
            with self.device.in_use():
                try_out(primitives[0])

    def _read(self, array: np.ndarray, place: tuple[int, Shape]) -> mx.array:
        bound = self._bindings.get(place)
        return bound.read() if bound else mx.array(array)


def _place(array: np.ndarray) -> tuple[int, Shape]:
    return array.ctypes.data, array.shape
