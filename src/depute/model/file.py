"""A model's bytes, from its file."""

import mmap
import os
import stat
from contextlib import suppress

import numpy as np

from depute.errors import ModelError
from depute.model.identify import why_not_a_model


def mapped(path: str | bytes | os.PathLike) -> memoryview:
    name = os.fsdecode(path)
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_size:
                content = memoryview(_MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ))
            else:  # a pipe cannot be mapped, and may be endless unless it starts like a model
                head = file.read(256)
                content = memoryview(head + file.read() if _starts_well(head) else head)
    except OSError as error:
        raise ModelError(f"Could not open '{name}': {error.strerror}") from None
    return content


def let_go(constant: np.ndarray) -> None:
    """Gives back the pages of the mapped file that it lies in. They return if they are read again.

    All of them, since reading one page brings in up to megabytes around it.
    """
    owner: object = constant
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    is_large = constant.nbytes >= 4 * mmap.PAGESIZE
    if is_large and isinstance(owner, _MappedFile) and hasattr(mmap, "MADV_DONTNEED"):
        with suppress(OSError):  # the pages may be locked
            owner.madvise(mmap.MADV_DONTNEED)


class _MappedFile(mmap.mmap):
    """Its pages can be dropped, which is not true of every mapping."""


def _starts_well(head: bytes) -> bool:
    return why_not_a_model(memoryview(head)) is None
