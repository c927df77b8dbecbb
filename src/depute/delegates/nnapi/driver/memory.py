"""Memory that is shared with the drivers, which run in other processes."""

import ctypes
import mmap
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from typing import IO

import numpy as np

from depute.delegates.nnapi.driver.library import Library
from depute.delegates.nnapi.graph import Operand, convert
from depute.system.machine import android_level

_ALIGNMENT = 64


class Pool:
    """Holds some operands, each at its own offset, until `owner` closes."""

    def __init__(
        self,
        library: Library,
        owner: ExitStack,
        operands: Iterable[Operand],
        arrays: Mapping[Operand, np.ndarray],
    ) -> None:
        """`arrays` has the runtime's own array for each operand that is to be copied."""
        self.regions, size = dict[Operand, int](), 0
        for operand in operands:
            self.regions[operand] = size
            size += -(-operand.nbytes // _ALIGNMENT) * _ALIGNMENT
        descriptor, protection = _shared_file(size), mmap.PROT_READ | mmap.PROT_WRITE
        try:  # each of the two makes its own copy of the descriptor
            mapping = mmap.mmap(descriptor, size)
            owner.callback(_unmap, mapping)
            region = size, protection, descriptor, 0
            self.handle = library.create(owner, "Memory_createFromFd", *region)
        finally:
            os.close(descriptor)
        self._pairs = [
            (array, _view(mapping, x, self.regions[x]).reshape(array.shape))
            for x, array in arrays.items()
        ]
        owner.callback(self._pairs.clear)

    def fill(self) -> None:
        for array, shared in self._pairs:
            convert(array, shared)

    def drain(self) -> None:
        for array, shared in self._pairs:
            convert(shared, array)


def _view(mapping: mmap.mmap, x: Operand, offset: int) -> np.ndarray:
    return np.frombuffer(mapping, x.grid.dtype, x.size, offset)


def _unmap(mapping: mmap.mmap) -> None:
    with suppress(BufferError):  # a traceback may hold a view, and then it goes with that
        mapping.close()


def _shared_file(size: int) -> int:
    if create := _androids_allocator():
        if (descriptor := create(b"depute", size)) < 0:
            raise MemoryError(f"Android has no {size} bytes of shared memory")
        return descriptor
    with _anonymous_file() as file:
        file.truncate(size)
        return os.dup(file.fileno())


def _anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("depute"), "r+b")
    return tempfile.TemporaryFile()


@cache
def _androids_allocator() -> Callable[[bytes, int], int] | None:
    """Drivers are allowed to map what it gives, which may not hold for an app's own files."""
    if android_level():
        with suppress(OSError, AttributeError):
            create = ctypes.CDLL("libandroid.so").ASharedMemory_create
            create.argtypes = ctypes.c_char_p, ctypes.c_size_t
            return create
    return None
