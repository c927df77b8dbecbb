"""What a library does to set a graph up and to run it, as instructions for `native/routine.h`."""

from enum import IntEnum, auto
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from depute.runtime.arena import ALIGNMENT


class Slot(IntEnum):
    """Memory whose address is known only in the app."""

    NOWHERE = 0  # starts at 0, so its addresses are plain numbers
    CODE = auto()
    DATA = auto()
    KEPT = auto()  # lasts as long as the instance
    SCRATCH = auto()  # holds nothing from one instruction to the next
    TEMPORARY = auto()  # is freed after the setup
    TENSORS = auto()  # from here on, the app's buffers, or LiteRT's tensors and then their scales


class Address(NamedTuple):
    slot: int
    offset: int = 0

    def moved(self, distance: int) -> "Address":
        return Address(self.slot, self.offset + distance)


NULL = Address(Slot.NOWHERE)


class Op(IntEnum):
    """Each is followed by the number of its arguments. An address counts as two."""

    END = 0
    RUN = auto()  # job, whether threads share it
    CHECK = auto()  # the number of a kernel's fault, the messages
    COPY = auto()  # to, from, size
    FILL = auto()  # to, byte, size
    TABLE = auto()  # to, and what `Routine.table` writes
    JUMP = auto()  # position
    JUMP_IF = auto()  # position, address, size, the value that it has to hold
    # These are for the setup. Each starts with to, from.
    INFLATE = auto()
    GATHER = auto()  # item size, rank, and each axis's extent and stride
    SCATTER = auto()  # size, item size, count, steps
    WIDEN = auto()  # type, count
    DEQUANTIZE = auto()  # type, count, run, number of scales, scales, zero points
    RESCALE = auto()  # count, and the bits of a factor and a divisor
    PACK = auto()  # zero points, mixing, order, and the `Packing` of `native/packing.h`


class Routine:
    def __init__(self) -> None:
        self.words: list[int] = []

    def add(self, op: Op, *arguments: int | Address) -> int:
        """Returns the position of its first argument."""
        flat = [*chain.from_iterable(a if isinstance(a, Address) else [a] for a in arguments)]
        self.words += op, len(flat), *flat
        return len(self.words) - len(flat)

    def land(self, jump: int) -> None:
        """Makes an earlier jump lead to the next instruction."""
        self.words[jump] = len(self.words)

    def copy(self, to: Address, source: Address, size: int) -> None:
        if size and to != source:
            self.add(Op.COPY, to, source, size)

    def table(self, to: Address, regions: list[Address], entries: np.ndarray) -> None:
        """Writes addresses. An entry is (which word, region, offset in it).

        Differences are stored, a column at a time, because they repeat and so deflate well.
        """
        if not len(entries):
            return
        used, which = np.unique(entries[:, 1], return_inverse=True)
        order, moves = np.argsort(which, kind="stable"), entries[:, 2].copy()
        follows = which[order][1:] == which[order][:-1]
        moves[order[1:]] -= entries[order[:-1], 2] * follows
        columns = np.concatenate([np.diff(entries[:, 0], prepend=0), which, moves]).tolist()
        self.add(Op.TABLE, to, len(used), len(entries), *(regions[i] for i in used), *columns)


class Plan:
    """One graph, for one instruction set and either one thread or several."""

    def __init__(self) -> None:
        self.setup, self.routines = Routine(), list[Routine]()
        self.sizes = dict.fromkeys((Slot.KEPT, Slot.SCRATCH, Slot.TEMPORARY), 0)
        # Whether threads have anything to do.
        self.is_shared = False

    def allocate(self, size: int, slot: Slot = Slot.KEPT) -> Address:
        start = self.sizes[slot]
        self.sizes[slot] += size + -size % ALIGNMENT
        return Address(slot, start)

    def need_scratch(self, size: int) -> None:
        self.sizes[Slot.SCRATCH] = max(self.sizes[Slot.SCRATCH], size)

    def routine(self) -> Routine:
        self.routines.append(Routine())
        return self.routines[-1]

    def words(self) -> tuple[list[int], list[int]]:
        """Returns the setup, and the routines after a list of where each starts."""
        setup, *others = ([*each.words, Op.END, 0] for each in (self.setup, *self.routines))
        starts = accumulate(map(len, others[:-1]), initial=len(others))
        return setup, [*starts, *chain.from_iterable(others)]
