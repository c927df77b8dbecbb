"""Opens the library, finds its API level, and turns its error codes into exceptions."""

import ctypes
import os
from contextlib import ExitStack
from typing import Any

from depute.delegates.nnapi.driver.abi import FUNCTIONS, LANDMARKS, PREFIX, RESULTS
from depute.system.machine import android_level

VARIABLE = "DEPUTE_NNAPI_LIBRARY"
SYSTEM_LIBRARY = "libneuralnetworks.so"
# Of the ids that each Android user has, those of isolated processes.
_IDS_PER_USER, _FIRST_ISOLATED_ID = 100_000, 90_000


class NnapiError(RuntimeError):
    """NNAPI is missing, or one of its calls failed."""


class Library:
    def __init__(self) -> None:
        named = os.environ.get(VARIABLE)
        android = None if named else android_level()
        if android and android <= 33 and os.getuid() % _IDS_PER_USER >= _FIRST_ISOLATED_ID:
            raise NnapiError("before Android 14, NNAPI does not work in an isolated process")
        try:
            self._library = ctypes.CDLL(named or SYSTEM_LIBRARY)
        except OSError as error:
            advice = f"NNAPI is part of Android 8.1 and later, and {VARIABLE} can name another"
            raise NnapiError(
                f"{VARIABLE} names a library that cannot be loaded: {error}"
                if named
                else f"{SYSTEM_LIBRARY} cannot be loaded: {advice} library ({error})"
            ) from None
        self._functions = {}
        for name, (_, parameters, result) in FUNCTIONS.items():
            if function := getattr(self._library, PREFIX + name, None):
                function.argtypes, function.restype = parameters, result
                self._functions[name] = function
        if LANDMARKS[27] not in self._functions:
            raise NnapiError(f"{named or SYSTEM_LIBRARY} is not an NNAPI library")
        # Before Android 12 the system's level holds, even if the library has been updated.
        self.level = android if android and android < 31 else self._own_level()

    def has(self, name: str) -> bool:
        return name in self._functions and FUNCTIONS[name].level <= self.level

    def call(self, name: str, *arguments: Any) -> None:
        if not self.has(name):
            raise NnapiError(f"the library lacks {PREFIX}{name}")
        if status := self._functions[name](*arguments):
            raise NnapiError(f"{PREFIX}{name} failed with {RESULTS.get(status, 'code')} ({status})")

    def get(self, name: str, *arguments: Any) -> Any:
        """Calls a function whose last parameter is the place for its answer."""
        answer = FUNCTIONS[name].parameters[-1]._type_()
        self.call(name, *arguments, ctypes.byref(answer))
        return answer.value

    def create(self, owner: ExitStack, name: str, *arguments: Any) -> int:
        """Makes an object, which is freed when `owner` closes."""
        kind = "Event" if name == "Execution_startCompute" else name.partition("_")[0]
        handle = ctypes.c_void_p()
        # Android may hand out an object along with an error.
        owner.callback(lambda: self.call(f"{kind}_free", handle) if handle else None)
        self.call(name, *arguments, ctypes.byref(handle))
        return handle.value or 0

    def _own_level(self) -> int:
        """Levels after 31 are numbered from 1000006, and only add to it."""
        if tell := self._functions.get("_getRuntimeFeatureLevel"):
            return tell()
        return max(n for n, name in LANDMARKS.items() if hasattr(self._library, PREFIX + name))
