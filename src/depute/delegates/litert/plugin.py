"""A vendor's library, opened as LiteRT's `external_delegate_interface.h` describes."""

import ctypes
import os
from collections.abc import Mapping
from functools import partial

from depute.delegates.litert.library import litert
from depute.runtime.foreign.bridge import release_with

_Texts = ctypes.POINTER(ctypes.c_char_p)
_Report = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


class LoadError(OSError, ValueError):
    """LiteRT raises the first if a library does not load, and the second if it then declines."""


class Plugin:
    """The vendor's delegate, which lives as long as this object."""

    def __init__(self, path: str, options: Mapping[str, str]) -> None:
        self.name, self.process = os.path.basename(path), os.getpid()
        failed = f"Failed to load delegate from {path}\n"
        try:
            litert()  # first, since the library may need its symbols
            library = ctypes.CDLL(path)
            create = library.tflite_plugin_create_delegate
            destroy = library.tflite_plugin_destroy_delegate
        except (ImportError, OSError, AttributeError) as error:
            raise LoadError(failed + str(error)) from None
        create.argtypes = _Texts, _Texts, ctypes.c_size_t, _Report
        create.restype = ctypes.c_void_p
        destroy.argtypes, destroy.restype = [ctypes.c_void_p], None

        messages: list[bytes] = []
        keys, values = (
            (ctypes.c_char_p * len(options))(*map(str.encode, texts))
            for texts in (options.keys(), options.values())
        )
        # The library may hold on to any of them.
        arguments = keys, values, len(options), _Report(messages.append)
        self._pointer = pointer = create(*arguments)
        if not pointer:
            raise LoadError(failed + b"".join(filter(None, messages)).decode(errors="replace"))
        release_with(self, partial(lambda _: destroy(pointer), arguments))

    def _get_native_delegate_pointer(self) -> int:
        """What LiteRT's interpreter calls."""
        return self._pointer
