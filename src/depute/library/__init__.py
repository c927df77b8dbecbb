"""Compiles a model ahead of time into a native library, which needs neither Python nor a JIT.

`graphs/` decides what the library runs, `payload/` turns that into code and data, `native/` is the
C that goes with them, and `toolchain.py` builds it all for one of `platforms.py`.
"""

from importlib.util import find_spec

from depute.errors import install_hint


def require_extra() -> None:
    """Raises `ModuleNotFoundError` if the rest of this package could not be imported or used."""
    for module in ("ziglang", "xxhash", "llvmlite"):
        if find_spec(module) is None:
            raise ModuleNotFoundError(install_hint(module, '"depute[export]"'))
