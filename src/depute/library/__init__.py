"""Compiles a model ahead of time into a native library, which needs neither Python nor a JIT.

`graphs/` decides what the library runs, `payload/` turns that into code and data, `native/` is the
C that goes with them, and `toolchain.py` builds it all for one of `platforms.py`.
"""

from depute.errors import require_installed


def require_extra() -> None:
    """Raises `ModuleNotFoundError` if the rest of this package could not be imported or used."""
    require_installed("ziglang>=0.17,<0.18", "xxhash>=3.4", "llvmlite>=0.45")
