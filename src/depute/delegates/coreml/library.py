"""Imports coremltools, which is neither quiet nor quick about it."""

import logging
import os
import platform
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from depute.errors import missing
from depute.runtime.foreign.bridge import hidden

# It imports each of these that is installed, to convert their models.
_FRAMEWORKS = """tensorflow torch torchvision torchaudio torchao executorch transformers sklearn
    xgboost libsvm""".split()

_WHERE = "it has wheels only for macOS and x86-64 Linux, with Python 3.13 or older"

# Its builder keeps the program that it works on in global variables.
_lock = threading.RLock()


def coremltools(without_frameworks: bool = False) -> Any:
    """Leaving the frameworks out saves seconds, but then this process cannot convert from them."""
    with _lock, ExitStack() as stack:
        if "coremltools" not in sys.modules:
            stack.enter_context(quietly())
            stack.enter_context(_without_output())
            if without_frameworks:
                stack.enter_context(hidden([n for n in _FRAMEWORKS if n not in sys.modules]))
        try:
            import coremltools
        except ModuleNotFoundError as error:
            if error.name != "coremltools":
                raise
            raise _missing() from None
        if not find_spec("coremltools.libmodelpackage"):  # pip made it from source
            raise ModuleNotFoundError(f"coremltools has no native library here: {_WHERE}")
    return coremltools


def _missing() -> ModuleNotFoundError:
    is_linux_on_x86 = (sys.platform, platform.machine()) == ("linux", "x86_64")
    if (sys.platform == "darwin" or is_linux_on_x86) and sys.version_info < (3, 14):
        return missing("coremltools>=9.0")
    return ModuleNotFoundError(f"coremltools cannot be installed here: {_WHERE}")


@contextmanager
def quietly() -> Iterator[None]:
    logger = logging.getLogger("coremltools")
    with _lock, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        level = logger.level
        logger.setLevel(logging.CRITICAL)
        try:
            yield
        finally:
            logger.setLevel(level)


@contextmanager
def _without_output() -> Iterator[None]:
    """TensorFlow's native code writes straight to the descriptors."""
    with ExitStack() as stack, open(os.devnull, "w") as nowhere:
        for number, stream in ((1, sys.stdout), (2, sys.stderr)):
            with suppress(OSError, ValueError, AttributeError):  # it may be closed, or None
                stream.flush()
                stack.callback(os.close, kept := os.dup(number))
                stack.callback(os.dup2, kept, number)
                stack.callback(stream.flush)
                os.dup2(nowhere.fileno(), number)
        yield
