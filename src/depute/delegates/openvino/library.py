"""OpenVINO itself: one core for the process, and reading a model into it."""

import os
import re
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from depute.runtime.foreign.bridge import import_quietly


def openvino() -> Any:
    return _opened()[0]


def core() -> Any:
    _, found, process = _opened()
    if process != os.getpid():
        raise RuntimeError("OpenVINO's threads do not survive a fork: start children with spawn")
    return found


@cache
def _opened() -> tuple[Any, Any, int]:
    module = import_quietly("openvino", "openvino>=2026.5")
    return module, module.Core(), os.getpid()


def read(content: bytes) -> Any:
    """It reads this format only from a path. Without mmap, it is done with the file on return."""
    with tempfile.TemporaryDirectory(prefix="depute-") as folder:
        path = Path(folder, "partition.tflite")
        path.write_bytes(content)
        model = core().read_model(path, config={"ENABLE_MMAP": False})
    if model.is_dynamic():  # it reads SLICE as arithmetic on shapes
        passes = import_module("openvino.passes")
        manager = passes.Manager()
        manager.register_pass(passes.ConstantFolding())
        manager.run_passes(model)
    return model


def cause(error: Exception) -> str:
    """OpenVINO's message, on one line and without the places in its source."""
    text = re.sub(r"(Exception from|Check '.*' failed at) \S+:\d+:?", "", str(error))
    return " ".join(text.split())[:300]
