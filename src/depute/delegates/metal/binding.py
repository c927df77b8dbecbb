"""A caller's MLX array that stands for one of the interpreter's arrays."""

from collections.abc import Iterator
from contextlib import contextmanager

import mlx.core as mx
import numpy as np

from depute.delegates.metal.device import Device
from depute.errors import InvokeError, naming


class BoundArray:
    def __init__(self, device: Device, array: np.ndarray, buffer: object) -> None:
        if not isinstance(buffer, mx.array):
            raise TypeError(f"the buffer is a {type(buffer).__name__}, not an mlx.core.array")
        given = f"{str(buffer.dtype).removeprefix('mlx.core.')} {[*buffer.shape]}"
        if given != (wanted := f"{array.dtype} {[*array.shape]}"):
            raise ValueError(f"the MLX array is {given}, and the tensor is {wanted}")
        self._device, self._array, self._buffer = device, array, buffer
        self._form = buffer.shape, buffer.dtype

    def read(self) -> mx.array:
        with self._callers_fault():
            mx.eval(self._buffer)
        return self._buffer

    def write(self, value: mx.array) -> None:
        """The caller's object now stands for this value. Nothing is copied or overwritten."""
        with self._callers_fault():
            self._buffer[...] = value
            mx.eval(self._buffer)  # so that nothing of ours is left to run in the caller's thread

    def to_host(self) -> None:
        self._array[...] = self.read()

    def to_device(self) -> None:
        self.write(mx.array(self._array))

    @contextmanager
    def _callers_fault(self) -> Iterator[None]:
        """Another delegate could do no better: the values are in that array, and nowhere else."""
        if (self._buffer.shape, self._buffer.dtype) != self._form:  # as `+=` can bring about
            raise InvokeError("a bound array has changed its shape or its type")
        with (
            naming("a bound array cannot be used", RuntimeError, InvokeError),
            self._device.in_use(),
        ):
            yield
