"""Puts position-independent machine code into memory that can run it."""

import ctypes
import mmap
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

_WINDOWS_EXECUTE_READ = 0x20


class Code(NamedTuple):
    text: bytes
    # Where each function starts.
    entries: dict[str, int]


class Executable:
    """The memory is never writable and executable at once. It lasts as long as this object."""

    def __init__(self, code: Code) -> None:
        self._entries, size = code.entries, max(len(code.text), 1)
        if sys.platform == "win32":
            self._memory = mmap.mmap(-1, size)
        else:
            self._memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        self._memory.write(code.text)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        _allow_running(ctypes.c_void_p(self.address), ctypes.c_size_t(size))

    def function(self, name: str, arguments: int) -> Callable[..., None]:
        """It takes addresses or integers, and releases the GIL."""
        kind = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)
        function: Any = kind(self.address + self._entries[name])
        function.owner = self
        return function


def _allow_running(start: ctypes.c_void_p, size: ctypes.c_size_t) -> None:
    if sys.platform == "win32":
        before, protect = ctypes.c_uint32(), ctypes.windll.kernel32.VirtualProtect
        if not protect(start, size, _WINDOWS_EXECUTE_READ, ctypes.byref(before)):
            raise ctypes.WinError()
        return
    system = ctypes.CDLL(None, use_errno=True)
    if system.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), "the system does not let generated code run")
    if sys.platform == "darwin":  # Linux brings the instruction cache up to date by itself
        system.sys_icache_invalidate(start, size)
