"""Tensors whose axes are stored in another order. Data moves only when an operation needs it to."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from depute.delegates.coreml.program import MAX_RANK, Program, Value
from depute.model import Shape

NCHW = 0, 3, 1, 2


@dataclass(frozen=True)
class View:
    """`value` has the elements of a tensor of `shape`, transposed by `order`, in any shape."""

    value: Value
    shape: Shape
    order: Shape

    @classmethod
    def plain(cls, value: Value, shape: Sequence[int]) -> "View":
        return cls(value, tuple(shape), tuple(range(len(shape))))

    @property
    def is_plain(self) -> bool:
        return self._long(self.order) == self._long(range(len(self.shape)))

    def transposed(self, order: Sequence[int]) -> "View":
        shape = tuple(self.shape[axis] for axis in order)
        return View(self.value, shape, tuple(map(order.index, self.order)))

    def reshaped(self, program: Program, shape: Sequence[int]) -> "View":
        """It is free if the axes that merge are neighbours in storage too."""
        if tuple(shape) == self.shape:
            return self
        stored, starts = self._long(self.order), {}
        for old, new in _matching_runs(self.shape, shape):
            start = stored.index(old[0])
            if stored[start : start + len(old)] != old:
                return View.plain(self._flattened(program), shape)
            starts[start] = new
        order = [axis for start in sorted(starts) for axis in starts[start]]
        channels_first = 0, *range(3, len(shape)), 1, 2
        if len(shape) >= 4 and order == [axis for axis in channels_first if shape[axis] > 1]:
            return View(self.value, tuple(shape), channels_first)
        for axis in (axis for axis, size in enumerate(shape) if size == 1):
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
        return View(self.value, tuple(shape), tuple(order))

    def laid(self, program: Program, order: Sequence[int] | None = None) -> Value:
        """With its axes in this order, or its own. Over rank 5, those of size 1 may be left out."""
        order = self.order if order is None else order
        if self._long(order) != self._long(self.order) and len(self.shape) <= MAX_RANK:
            return program.transpose(self.laid(program), [*map(self.order.index, order)])
        return program.reshape(self._moved(program, order), [self.shape[axis] for axis in order])

    def _flattened(self, program: Program) -> Value:
        axes = range(len(self.shape))
        return self.laid(program, axes) if len(axes) <= MAX_RANK else self._moved(program, axes)

    def _moved(self, program: Program, order: Sequence[int]) -> Value:
        """The elements in this order, in any shape. Axes that move together count as one."""
        stored, runs = self._long(self.order), list[list[int]]()
        for axis in self._long(order):
            if runs and stored.index(axis) == stored.index(runs[-1][-1]) + 1:
                runs[-1].append(axis)
            else:
                runs.append([axis])
        now, value = sorted(runs, key=lambda run: stored.index(run[0])), self.value

        def size(*some: list[int]) -> int:
            return math.prod(self.shape[axis] for run in some for axis in run)

        if 1 < len(runs) <= MAX_RANK:
            folded = program.reshape(value, [*map(size, now)])
            return program.transpose(folded, [*map(now.index, runs)])
        for position, run in enumerate(runs):  # one at a time needs only rank 4
            if (found := now.index(run)) != position:
                parts = now[:position], now[position:found], [run], now[found + 1 :]
                folded = program.reshape(value, [size(*part) for part in parts])
                value = program.transpose(folded, (0, 2, 1, 3))
                now.insert(position, now.pop(found))
        return value

    def _long(self, axes: Sequence[int]) -> list[int]:
        return [axis for axis in axes if self.shape[axis] > 1]


def common_order(views: Sequence[View], rank: int) -> Shape:
    """That of the largest. One that a layer has turned to NCHW is likely to meet another layer."""
    plain = tuple(range(rank))

    def weight(view: View) -> tuple[bool, int, bool, bool]:
        size = math.prod(view.shape)
        return view.value.kind != "const", size, not view.is_plain, view.order != plain

    return max(views, key=weight).order if views else plain


def _matching_runs(old: Shape, new: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes, of more than one element each, that hold the same elements."""
    left, right = ([a for a, size in enumerate(shape) if size > 1] for shape in (old, new))
    while left:
        ours, theirs = [left.pop(0)], [right.pop(0)]
        while gap := math.prod(old[a] for a in ours) - math.prod(new[a] for a in theirs):
            ours.append(left.pop(0)) if gap < 0 else theirs.append(right.pop(0))
        yield ours, theirs
