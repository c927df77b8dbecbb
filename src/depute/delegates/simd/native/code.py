"""Puts position-independent machine code into memory that can run it."""

import ctypes
import mmap
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

if sys.platform == "win32":
    from depute.system import windows


class Code(NamedTuple):
    text: bytes
    # Where each function starts.
    entries: dict[str, int]


class Executable:
    """The memory is never writable and executable at once. It lasts as long as this object."""

    def __init__(self, code: Code) -> None:
        self._entries, size = code.entries, max(len(code.text), 1)
        if sys.platform == "win32":
            self.address = windows.allocate(size)
            # Not at exit, when a worker may still be running it.
            weakref.finalize(self, windows.free, self.address).atexit = False
        else:
            self._memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        ctypes.memmove(self.address, code.text, len(code.text))
        _allow_running(self.address, size)

    def function(self, name: str, arguments: int) -> Callable[..., None]:
        """It takes addresses or integers, and releases the GIL."""
        kind = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)
        function: Any = kind(self.address + self._entries[name])
        function.owner = self
        return function


def _allow_running(address: int, length: int) -> None:
    if sys.platform == "win32":
        windows.make_executable(address, length)
        return
    start, size = ctypes.c_void_p(address), ctypes.c_size_t(length)
    system = ctypes.CDLL(None, use_errno=True)
    if system.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), "the system does not let generated code run")
    if sys.platform == "darwin":  # Linux brings the instruction cache up to date by itself
        system.sys_icache_invalidate(start, size)
