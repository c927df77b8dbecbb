"""Memory, and strided views on it. Slicing a view is checked here, so kernels stay in bounds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from depute.delegates.simd.ir import Int
from depute.delegates.simd.launch import digest
from depute.delegates.simd.launch.image import Borrowed, Literal
from depute.model import Shape, Tensor
from depute.ops.window import Region

_SMALL_CONSTANT = 4096


@dataclass(frozen=True, eq=False)
class Buffer:
    size: int
    # One of the regions of `launch.image`, or None for memory that the arena provides.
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
class View:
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
        lowest = self.start + sum(min(reach, 0) for reach in self._reaches())
        if min(self.shape, default=1) < 1 or lowest < 0 or self.slack < 0:
            raise IndexError(f"a view of {list(self.shape)} is empty, or leaves its buffer")

    @property
    def slack(self) -> int:
        """The bytes of the buffer that follow the view's last element."""
        end = self.start + sum(max(reach, 0) for reach in self._reaches()) + 1
        return self.buffer.size - end * self.dtype.itemsize

    @property
    def is_quantized(self) -> bool:
        return self.dtype.kind in "iu" and self.dtype.itemsize <= 2

    @property
    def is_dense(self) -> bool:
        triples = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in triples)

    def offsets(self, coordinates: Sequence[Int]) -> Iterator[Int]:
        """What each axis adds to the view's start, in bytes."""
        for axis, (coordinate, stride) in enumerate(zip(coordinates, self.strides, strict=True)):
            if axis == 1 and self.wraps:
                coordinate = divmod(coordinate, self.wraps)[1]
            yield coordinate * (stride * self.dtype.itemsize)

    def __getitem__(self, region: Region) -> "View":
        parts = [*region, *[slice(None)] * (len(self.shape) - len(region))]
        ranges = [range(size)[part] for size, part in zip(self.shape, parts, strict=True)]
        pairs = list(zip(ranges, self.strides, strict=True))
        start = self.start + sum(taken.start * stride for taken, stride in pairs)
        strides = tuple(taken.step * stride for taken, stride in pairs)
        return replace(self, shape=tuple(map(len, ranges)), strides=strides, start=start)

    def sliding(self, first: int, passes: int) -> "View":
        """In pass i of a loop, this is the item `first + i` along the first axis."""
        step = self.strides[0] * self.dtype.itemsize
        assert step >= 0 and first + passes <= self.shape[0]
        buffer = Sliding(self.buffer.size - step * (passes - 1), whole=self.buffer, step=step)
        item = self[(slice(first, first + 1),)].transposed(range(1, len(self.shape)))
        return replace(item, buffer=buffer)

    def transposed(self, order: Sequence[int]) -> "View":
        """Axes that `order` leaves out stay at index 0."""
        return self.restrided([self.shape[a] for a in order], [self.strides[a] for a in order])

    def reshaped(self, shape: Shape) -> "View":
        assert self.is_dense and math.prod(shape) == math.prod(self.shape)
        return self.restrided(shape, dense_strides(shape))

    def broadcast(self, shape: Shape) -> "View":
        strides = [0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True)]
        return self.restrided(shape, [0] * (len(shape) - len(strides)) + strides)

    def squeezed(self) -> "View":
        """Without axes of size 1, but for one if no other is left."""
        axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        return self.transposed(axes) if axes else self.restrided([1], [1])

    def restrided(self, shape: Sequence[int], strides: Sequence[int]) -> "View":
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def _reaches(self) -> list[int]:
        return [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def collapse(views: Sequence[View], start: int = 0, stop: int | None = None) -> list[View]:
    """Merges the axes `start` to `stop` wherever all the views allow it, into one or more."""
    shape = views[0].shape
    axes = range(len(shape))[start:stop]
    sizes: list[int] = []
    inner: list[int] = []  # the innermost axis of each merged run
    for axis in (axis for axis in axes if shape[axis] > 1):
        if inner and all(v.strides[inner[-1]] == v.strides[axis] * shape[axis] for v in views):
            sizes[-1], inner[-1] = sizes[-1] * shape[axis], axis
        else:
            sizes.append(shape[axis])
            inner.append(axis)
    return [
        view.restrided(
            [*shape[: axes.start], *(sizes or [1]), *shape[axes.stop :]],
            [
                *view.strides[: axes.start],
                *([view.strides[axis] for axis in inner] or [1]),
                *view.strides[axes.stop :],
            ],
        )
        for view in views
    ]
