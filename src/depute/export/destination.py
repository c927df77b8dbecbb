"""Puts a package, which is a folder, in place. A reader never sees a part of one."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from depute.errors import InputError

_SUFFIX = ".mlpackage"


def check(path: Path) -> None:
    """Only a package, or an empty folder, is ever replaced."""
    try:
        if path.suffix != _SUFFIX:
            raise InputError(f"{path}: Core ML needs the name to end in {_SUFFIX}")
        if not path.resolve().parent.is_dir():
            raise InputError(f"{path}: there is no such folder")
        is_free = not path.exists() or (path.is_dir() and not any(path.iterdir()))
        if not is_free and not (path / "Manifest.json").is_file():
            raise InputError(f"{path}: something that is not a package is there already")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def replace(path: Path, write: Callable[[Path], None]) -> None:
    """If anything fails, what was there stays."""
    target = path.resolve()
    try:
        folder = Path(tempfile.mkdtemp(".tmp", ".", target.parent))
        draft, old = folder / f"new{_SUFFIX}", folder / f"old{_SUFFIX}"
        try:
            write(draft)
            _flush(draft)
            if target.exists():
                target.rename(old)
            draft.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)  # if even this fails, the folder is kept
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _flush(folder: Path) -> None:
    for path in (path for path in folder.rglob("*") if path.is_file()):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
