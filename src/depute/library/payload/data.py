"""A library's read-only data. Equal contents are stored once."""

import hashlib
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from depute.runtime.arena import ALIGNMENT

Bytes = bytes | memoryview

_SHIFTS = np.arange(0, 64, 7, dtype=np.uint64)
# What shrinks less than this is stored as it is, which loads many times as fast.
_WORTH_INFLATING = 0.85


class Numbers(NamedTuple):
    """A list of integers: where it starts, its size once inflated, and its length."""

    offset: int
    size: int
    length: int


class Data:
    def __init__(self) -> None:
        self._parts: list[Bytes] = []
        self._offsets: dict[tuple[bytes, bool], int] = {}
        self.size = 0

    def plain(self, content: Bytes) -> int:
        """Returns its offset, which is on a cache line."""
        return self._add(content, is_deflated=False)

    def deflated(self, content: Bytes) -> int:
        return self._add(content, is_deflated=True)

    def numbers(self, values: Sequence[int]) -> Numbers:
        """The sign goes in the lowest bit. Each byte has 7 bits, and says whether more follow."""
        signed = np.array(values, np.int64)
        groups = (signed << 1 ^ signed >> 63).view(np.uint64)[:, None] >> _SHIFTS
        is_needed = (groups > 0) | (_SHIFTS == 0)
        content = (groups & 127 | (groups > 127) * np.uint64(128))[is_needed].astype(np.uint8)
        return Numbers(self.deflated(content.tobytes()), content.size, len(values))

    def parts(self) -> list[Bytes]:
        return [*self._parts, bytes(8)]  # inflating reads ahead

    def _add(self, content: Bytes, is_deflated: bool) -> int:
        key = hashlib.sha256(content).digest(), is_deflated
        if key not in self._offsets:
            padding = b"" if is_deflated else bytes(-self.size % ALIGNMENT)
            if is_deflated:
                smallest = _deflated(content, level=9)
                is_worth_it = len(smallest) < _WORTH_INFLATING * len(content)
                content = smallest if is_worth_it else _deflated(content, level=0)
            self._parts += padding, content
            self._offsets[key] = self.size + len(padding)
            self.size += len(padding) + len(content)
        return self._offsets[key]


def _deflated(content: Bytes, level: int) -> bytes:
    deflater = zlib.compressobj(level, wbits=-15)
    return deflater.compress(content) + deflater.flush()
