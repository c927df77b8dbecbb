"""Compiled models, in depute's private cache. Whatever is wrong with an entry, it is made again.

Core ML keeps its own work for the Neural Engine by a model's path, so that lasts too.
"""

import hashlib
import os
import shutil
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from depute.delegates.coreml import package
from depute.delegates.coreml.library import coremltools, quietly
from depute.delegates.coreml.program import Program
from depute.runtime import cache
from depute.version import __version__

MAX_BYTES, MAX_ENTRIES = 2 << 30, 1024
_MODEL, _CHECKSUM, _DRAFT = "model.mlmodelc", "checksum", "draft-"
_SECONDS_UNTIL_ABANDONED = 24 * 3600


class Compiled:
    """`model` is a `CompiledMLModel`, and `path` is where it lies for as long as this lives."""

    def __init__(self, program: Program, system: str, units: Any) -> None:
        folder, self._units = cache.folder("coreml"), units
        if folder:
            subject = repr((__version__, system, program.digest())).encode()
            entry = Path(folder, hashlib.sha256(subject).hexdigest())
            with suppress(Exception):
                if _is_intact(entry):
                    self._load(entry)
                    os.utime(entry)  # so that it is evicted last
                    return
            with suppress(OSError):
                _store(program, entry)
                self._load(entry)
                _evict(entry.parent, entry)
                return
        temporary = Path(tempfile.mkdtemp(prefix="depute-"))
        weakref.finalize(self, shutil.rmtree, temporary, ignore_errors=True)
        _compile(program, temporary)
        self._load(temporary)

    def _load(self, entry: Path) -> None:
        self.path = str(entry / _MODEL)
        with quietly():
            self.model = coremltools().models.CompiledMLModel(self.path, self._units)


def _compile(program: Program, into: Path) -> None:
    package.write(program, source := into / "model.mlpackage", package.Description())
    with quietly():
        coremltools().utils.compile_model(str(source), str(into / _MODEL))
    shutil.rmtree(source)


def _store(program: Program, entry: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=entry.parent) as folder:
        (draft := Path(folder, entry.name)).mkdir()
        _compile(program, draft)
        (draft / _CHECKSUM).write_bytes(_checksum(draft))
        if not _is_intact(entry):  # another process may have been quicker, and be using it
            with suppress(FileNotFoundError):
                entry.rename(Path(folder, "damaged"))
            draft.rename(entry)


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _checksum(entry: Path) -> bytes:
    """It covers the names, so that one entry cannot stand in for another."""
    digest = hashlib.sha256()
    for path in _files(entry / _MODEL):
        digest.update(os.fsencode(path.relative_to(entry.parent)))
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.digest()


def _is_intact(entry: Path) -> bool:
    with suppress(OSError):
        return (entry / _CHECKSUM).read_bytes() == _checksum(entry)
    return False


def _evict(folder: Path, kept: Path) -> None:
    """Another process may be doing the same, or still be writing a draft."""
    entries, total = [], 0
    for entry in folder.iterdir():
        with suppress(OSError):
            age = time.time() - entry.stat().st_mtime
            if not entry.name.startswith(_DRAFT):
                entries.append((age, sum(path.stat().st_size for path in _files(entry)), entry))
            elif age > _SECONDS_UNTIL_ABANDONED:
                shutil.rmtree(entry)
    for count, (_, size, entry) in enumerate(sorted(entries), 1):
        total += size
        if (total > MAX_BYTES or count > MAX_ENTRIES) and entry != kept:
            shutil.rmtree(entry, ignore_errors=True)
