"""The arrays that Core ML reads a prediction's inputs from.

It keeps them for about a second after a prediction, and then lets go on a thread of its own,
without the GIL. If its reference is the last, that corrupts Python's heap (coremltools#2827).
"""

import ctypes
import sys
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

# Those whose owner is gone, and which Core ML may still have. Even Python's exit leaves them.
_retired = deque[np.ndarray]()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_retired))


class Features:
    """Each input has one array for all predictions, which outlives Core ML's use of it."""

    def __init__(self) -> None:
        _free_unused()
        self._arrays: dict[str, np.ndarray] = {}
        weakref.finalize(self, _retired.extend, self._arrays.values())

    def holding(self, name: str, values: np.ndarray) -> np.ndarray:
        if name not in self._arrays:
            self._arrays[name] = np.empty(values.shape, values.dtype)
        self._arrays[name][...] = values
        return self._arrays[name]


def _free_unused() -> None:
    unshared = np.empty(0)
    with suppress(IndexError):  # another thread is doing the same
        for _ in range(len(_retired)):
            array = _retired.popleft()
            if sys.getrefcount(array) > sys.getrefcount(unshared):
                _retired.append(array)
