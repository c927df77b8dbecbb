"""Scratch memory that a delegate's programs take turns with, whatever their inputs' shapes."""

from typing import NamedTuple

import numpy as np

from depute.runtime import arena


class Loan(NamedTuple):
    memory: np.ndarray
    address: int


class SharedScratch:
    """It has a block for each of the runs that were ever under way at once, so mostly one."""

    def __init__(self) -> None:
        self._idle: list[Loan] = []

    def take(self, size: int) -> Loan:
        """A block of at least that size, which is the caller's until it is given back."""
        try:
            if (loan := self._idle.pop()).memory.size >= size:
                return loan
        except IndexError:
            pass
        memory = arena.aligned(size)
        return Loan(memory, memory.ctypes.data)

    def give_back(self, loan: Loan) -> None:
        self._idle.append(loan)
