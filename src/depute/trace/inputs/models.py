"""Model files, told by their first bytes, or by their names where a format has no mark."""

import shlex
from pathlib import PurePosixPath

from depute.trace.engines import engines
from depute.trace.report import BundledModel

HEAD_BYTES = 512


def identify(file: str, head: bytes, size: int, on_disk: str | None) -> BundledModel | None:
    formats = [(engine, each) for engine in engines() for each in engine.models]
    name = PurePosixPath(file)
    marked = [(e, f) for e, f in formats if f.magic and head[f.at :].startswith(f.magic.encode())]
    named = [(e, f) for e, f in formats if name.suffix.lower() in f.suffixes]
    if not marked and not named:
        return None
    engine, kind = (marked or named)[0]
    model = BundledModel(file, kind.name, size, engine.name)
    if head.startswith(b"version https://git-lfs"):
        model.advice = "only a Git LFS pointer is here: git lfs pull"
    elif kind.name == "tflite" and on_disk:
        model.advice = f"depute check {_quoted(on_disk)}"
    elif kind.name == "tflite":
        model.advice = f"extract it, then: depute check {_quoted(name.name)}"
    return model


def _quoted(path: str) -> str:
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
