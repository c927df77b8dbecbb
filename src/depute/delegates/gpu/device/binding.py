"""A caller's buffer that stands for one of the interpreter's arrays."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import wgpu

from depute.delegates.gpu.device.device import STORAGE, Device, Usage
from depute.errors import InvokeError


class BoundBuffer:
    def __init__(self, device: Device, array: np.ndarray, buffer: object) -> None:
        if not isinstance(buffer, wgpu.GPUBuffer):
            raise TypeError(f"the buffer is a {type(buffer).__name__}, not a wgpu.GPUBuffer")
        if buffer.usage & STORAGE != STORAGE:
            raise ValueError("the buffer needs the usages STORAGE, COPY_SRC and COPY_DST")
        if buffer.size < (size := array.nbytes + -array.nbytes % 4) or array.dtype.hasobject:
            raise ValueError(f"the buffer has {buffer.size:,} bytes, and the tensor needs {size:,}")
        self._device, self._array, self.buffer = device, array, buffer
        with self._callers_fault():
            self._numbers = device.buffer(16, Usage.UNIFORM)
        self.check()

    def check(self) -> None:
        """That it can be submitted: it is this device's, and neither destroyed nor mapped."""
        if self.buffer.map_state != "unmapped":
            raise InvokeError("a bound buffer is mapped")
        entries = [
            {"binding": 0, "resource": {"buffer": self._numbers}},
            {"binding": 1, "resource": {"buffer": self.buffer, "size": 4}},
        ]
        with self._callers_fault():
            layout = self._device.layout((True,))
            self._device.handle.create_bind_group(layout=layout, entries=entries)

    def to_host(self) -> None:
        self.check()
        with self._callers_fault():
            self._device.fetch(self.buffer, self._array)

    def to_device(self) -> None:
        self.check()
        with self._callers_fault():
            self._device.write(self.buffer, self._array)

    @contextmanager
    def _callers_fault(self) -> Iterator[None]:
        """Another delegate could do no better: the values are in that buffer, and nowhere else."""
        try:
            with self._device.in_use():
                yield
        except (RuntimeError, MemoryError) as error:
            raise InvokeError(f"a bound buffer cannot be used: {error}") from None
