"""Memory: blocks that are never alive together share an address."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from depute.ops.memory import check_room

ALIGNMENT = 64


class Block(NamedTuple):
    """`size` bytes that are in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def aligned(size: int) -> np.ndarray:
    """Zeroed bytes that start on a cache line."""
    check_room(size)
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


def allocate(blocks: Sequence[Block]) -> list[np.ndarray]:
    spans = [(start, start + block.size) for start, block in zip(plan(blocks), blocks, strict=True)]
    memory = aligned(max((end for _, end in spans), default=0))
    return [memory[start:end] for start, end in spans]


def in_a_row(sizes: Sequence[int]) -> list[np.ndarray]:
    """Blocks that are all alive together."""
    starts = list(accumulate((size + -size % ALIGNMENT for size in sizes), initial=0))
    memory = aligned(starts[-1])
    return [memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]


def plan(blocks: Sequence[Block]) -> list[int]:
    """An offset for each block: largest first, each in the lowest gap that fits."""
    sizes, firsts, lasts = np.array(blocks, np.int64).reshape(-1, 3).T
    sizes = -(-sizes // ALIGNMENT) * ALIGNMENT
    offsets = np.full(len(blocks), -1)
    for i in np.argsort(-sizes, kind="stable"):
        rivals = np.flatnonzero((offsets >= 0) & (firsts <= lasts[i]) & (lasts >= firsts[i]))
        offset = 0
        for rival in rivals[np.argsort(offsets[rivals])]:
            if offsets[rival] - offset >= sizes[i]:
                break
            offset = max(offset, offsets[rival] + sizes[rival])
        offsets[i] = offset
    return offsets.tolist()
