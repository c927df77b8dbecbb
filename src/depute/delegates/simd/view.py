"""Memory, and strided views on it. Slicing a view is checked here, so kernels stay in bounds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from depute.delegates.simd.ir import Int
from depute.delegates.simd.native import digest
from depute.delegates.simd.native.image import Borrowed, Literal
from depute.lower.strided import Strided
from depute.model import Shape, Tensor

_SMALL_CONSTANT = 4096


@dataclass(frozen=True, eq=False)
class Buffer:
    size: int
    # One of the regions of `native.image`, or None for memory that the arena provides.
    region: tuple | None = None
    # Whether each thread has its own.
    is_private: bool = False

    @classmethod
    def of(cls, values: np.ndarray, constant: Tensor | None = None) -> "Buffer":
        """Values that are just the constant's stay in the model. Others go with the code."""
        is_borrowed = constant and values is constant.data and values.nbytes > _SMALL_CONSTANT
        if constant and is_borrowed:
            return cls(values.nbytes, Borrowed(digest.of_values(constant)))
        return cls(values.nbytes, Literal(values.tobytes()))

    @property
    def footprint(self) -> int:
        return self.size

    @property
    def thread_stride(self) -> int:
        """Whole pages, so that one thread's prefetching does not take another's cache lines."""
        return self.footprint + -self.footprint % 4096 if self.is_private else 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Ring(Buffer):
    """Stands for a whole image, but holds only its latest rows: row r is in slot r % `slots`."""

    slots: int
    row_bytes: int
    slack: int

    @property
    def footprint(self) -> int:
        return self.slots * self.row_bytes + self.slack


@dataclass(frozen=True, eq=False, kw_only=True)
class Sliding(Buffer):
    """The start of `whole`, moved on by `step` bytes in each pass of a loop."""

    whole: Buffer
    step: int


@dataclass(frozen=True)
class View(Strided):
    """An element that holds `stored` stands for (stored - zero) * scale. Strides count elements."""

    buffer: Buffer
    dtype: np.dtype
    shape: Shape
    strides: Shape
    start: int = 0
    scale: float = 1.0
    zero: int = 0
    # If set, the second axis wraps around after so many rows.
    wraps: int = 0

    def __post_init__(self) -> None:
        self.check_within(self.buffer.size // self.dtype.itemsize)

    @property
    def slack(self) -> int:
        """The bytes of the buffer that follow the view's last element."""
        return self.buffer.size - self.end * self.dtype.itemsize

    @property
    def is_quantized(self) -> bool:
        return self.dtype.kind in "iu" and self.dtype.itemsize <= 2

    def offsets(self, coordinates: Sequence[Int]) -> Iterator[Int]:
        """What each axis adds to the view's start, in bytes."""
        for axis, (coordinate, stride) in enumerate(zip(coordinates, self.strides, strict=True)):
            if axis == 1 and self.wraps:
                coordinate = divmod(coordinate, self.wraps)[1]
            yield coordinate * (stride * self.dtype.itemsize)

    def sliding(self, first: int, passes: int) -> "View":
        """In pass i of a loop, this is the item `first + i` along the first axis."""
        step = self.strides[0] * self.dtype.itemsize
        assert step >= 0 and first + passes <= self.shape[0]
        buffer = Sliding(self.buffer.size - step * (passes - 1), whole=self.buffer, step=step)
        item = self[(slice(first, first + 1),)].transposed(range(1, len(self.shape)))
        return replace(item, buffer=buffer)
