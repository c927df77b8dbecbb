"""Puts every buffer against a page that faults, so that a stray read or write ends the process."""

import ctypes
import math
import mmap

import numpy as np

from depute.delegates.simd.launch.program import Constants
from depute.ops.memory import check_room
from depute.runtime import arena

find = Constants.__getitem__


def guarded(size, side):
    check_room(size)
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for start in (0, mmap.PAGESIZE + pages):
        assert protect(memory.ctypes.data + start, mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (pages - size if side == "after" else 0)
    return memory[start : start + size]


def install(monkeypatch, side):
    """`side` is where the guard touches a buffer: "before" or "after".

    Scratch memory starts as NaN, so a result that depends on an unwritten byte is wrong as well.
    """

    def scratch(_arena, _offset, size):
        memory = guarded(size, side)
        memory[:] = 0xFF
        return memory

    def constant(constants, digest):
        content = find(constants, digest)
        copy = guarded(content.size, side)
        copy[:] = content
        return copy

    monkeypatch.setattr(Constants, "__getitem__", constant)
    monkeypatch.setattr(arena, "LEAST_SHARED", math.inf)
    monkeypatch.setattr(arena, "aligned", lambda size: guarded(size, side))
    monkeypatch.setattr(arena, "in_a_row", lambda sizes: [guarded(size, side) for size in sizes])
    monkeypatch.setattr(arena, "part", scratch)
