"""Device memory as a schedule sees it: buffers that do not exist yet, and strided views on them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from depute.delegates.gpu.index import Index
from depute.lower.strided import Strided, dense_strides
from depute.model import Shape

FLOAT32, FLOAT16, INT32 = map(np.dtype, (np.float32, np.float16, np.int32))


@dataclass(frozen=True, eq=False)
class Buffer:
    """Scratch, which is reused once nothing more reads it."""

    size: int


@dataclass(frozen=True, eq=False)
class External(Buffer):
    """One of the partition's inputs or outputs, in the tensor's own type."""


@dataclass(frozen=True, eq=False)
class Flags(Buffer):
    """One word: the number of a fault that a shader found in its data, or 0."""


@dataclass(frozen=True, eq=False)
class Constant(Buffer):
    """Those with one `source` and one `form` share their memory, across programs too."""

    source: np.ndarray
    form: Hashable = None
    arrange: Callable[[np.ndarray], np.ndarray] = np.ascontiguousarray


@dataclass(frozen=True)
class View(Strided):
    """An element that holds `stored` stands for (stored - zero) * scale.

    Shaders write only FLOAT32, FLOAT16 and INT32. They read the other types out of 32-bit words.
    """

    buffer: Buffer
    dtype: np.dtype
    shape: Shape
    strides: Shape
    start: int = 0
    # None unless it is quantized.
    scale: float | None = None
    zero: int = 0
    # What a shader adds to `start` as it runs, and a number that this is a multiple of.
    shift: Index | int = 0
    shift_unit: int = 0

    def __post_init__(self) -> None:
        self.check_within(self.buffer.size // self.dtype.itemsize)

    @classmethod
    def dense(cls, buffer: Buffer, dtype: np.dtype, shape: Shape) -> "View":
        return cls(buffer, dtype, shape, dense_strides(shape))

    @classmethod
    def of(cls, values: np.ndarray) -> "View":
        return cls.dense(Constant(values.nbytes, values), values.dtype, values.shape)

    @property
    def is_integer(self) -> bool:
        """Whether its values are i32 in a shader. Quantized ones are f32."""
        return self.dtype.kind == "b" or (self.dtype.kind == "i" and self.dtype.itemsize >= 4)

    @property
    def is_aligned(self) -> bool:
        """Whether each four neighbours along the last axis are one vector in memory."""
        outer = (s for size, s in zip(self.shape[:-1], self.strides, strict=False) if size > 1)
        sizes = self.shape[-1], self.start, self.shift_unit, *outer
        return self.strides[-1] == 1 and not any(n % 4 for n in sizes) and self.dtype.itemsize < 8

    def as_column(self) -> "View":
        return self.restrided((*self.shape, 1), (*self.strides, 1))

    def moved(self, axis: int, by: Index) -> "View":
        """The caller keeps it inside the buffer."""
        stride = self.strides[axis]
        unit = int(np.gcd(self.shift_unit, stride))
        return replace(self, shift=by * stride + self.shift, shift_unit=unit)
