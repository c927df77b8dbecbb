"""A plugin for pytest on Windows, which has no `mprotect` to make guard pages with."""

import ctypes
from types import SimpleNamespace

from tests.support import guard_pages

_PAGE_NOACCESS, _PAGE_READONLY = 1, 2


def _mprotect(address, size, protection):
    wanted = {0: _PAGE_NOACCESS, 1: _PAGE_READONLY}[protection]
    before, pages = ctypes.c_ulong(), (ctypes.c_void_p(address), ctypes.c_size_t(size))
    return 0 if ctypes.windll.kernel32.VirtualProtect(*pages, wanted, ctypes.byref(before)) else -1


library = SimpleNamespace(mprotect=_mprotect)
guard_pages.ctypes = SimpleNamespace(**vars(ctypes) | {"CDLL": lambda _: library})
