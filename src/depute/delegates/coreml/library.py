"""Imports coremltools, which is neither quiet nor quick about it."""

import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

# It imports each of these that is installed, to convert their models.
_FRAMEWORKS = """tensorflow torch torchvision torchaudio torchao executorch transformers sklearn
    xgboost libsvm""".split()

# Its builder keeps the program that it works on in global variables.
_lock = threading.RLock()


def coremltools(without_frameworks: bool = False) -> Any:
    """Leaving the frameworks out saves seconds, but then this process cannot convert from them."""
    with _lock, ExitStack() as stack:
        if "coremltools" not in sys.modules:
            stack.enter_context(quietly())
            stack.enter_context(_without_output())
            stack.enter_context(_hidden(_FRAMEWORKS if without_frameworks else []))
        try:
            import coremltools
        except ModuleNotFoundError as error:
            if error.name != "coremltools":
                raise
            missing = "coremltools is missing: pip install 'coremltools>=9.0'"
            raise ModuleNotFoundError(missing) from None
    return coremltools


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
def _hidden(names: list[str]) -> Iterator[None]:
    absent = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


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
