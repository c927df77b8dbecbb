"""The order of calls, and which of them may run side by side.

A kernel's work comes in units. Each unit gives the same bits whichever call it is part of, so a
result does not depend on the number of threads.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from depute.delegates.simd.emit.kernel import Kernel
from depute.delegates.simd.view import Buffer

# In instructions: what it takes to be worth another thread's cache misses, and worth waking one.
LEAST_TASK = 20_000
LEAST_PROGRAM = 200_000
# More than one, so that a thread on a slower core does less.
_TASKS_PER_THREAD = 8


class Call(NamedTuple):
    """Does the units from `first` up to `last`, with some buffers moved by so many bytes."""

    kernel: Kernel
    first: int
    last: int
    shifts: Mapping[Buffer, int] = {}

    @classmethod
    def whole(cls, kernel: Kernel) -> "Call":
        return cls(kernel, 0, kernel.units)

    @property
    def work(self) -> int:
        return self.kernel.work * (self.last - self.first) // self.kernel.units


class Stage(NamedTuple):
    """Tasks are independent, and the calls of one run in order. A loop has a single task."""

    tasks: Sequence[Sequence[Call]]
    passes: int = 1

    @classmethod
    def of(cls, call: Call, threads: int) -> "Stage":
        kernel, first, last, _ = call
        count = min(last - first, call.work // LEAST_TASK, threads * _TASKS_PER_THREAD)
        count = 1 if threads == 1 else count - count % threads or max(count, 1)
        return cls([[Call(kernel, *part)] for part in parts(first, last, count)])

    def calls(self) -> Iterator[Call]:
        return (call for task in self.tasks for call in task)


def are_worth_sharing(stages: Sequence[Stage]) -> bool:
    shared = (stage for stage in stages if len(stage.tasks) > 1)
    return sum(call.work for stage in shared for call in stage.calls()) >= LEAST_PROGRAM


def parts(first: int, last: int, count: int) -> list[tuple[int, int]]:
    return list(pairwise(first + (last - first) * i // count for i in range(count + 1)))


def merged(stages: Sequence[list[int]]) -> list[list[int]]:
    """Stages, as the number of calls in each task, with neighbours of a single task joined."""
    joined: list[list[int]] = []
    for stage in stages:
        if joined and len(joined[-1]) == len(stage) == 1:
            stage = [joined.pop()[0] + stage[0]]
        joined.append(stage)
    return joined
