"""The model's list of buffers. The original's keep their numbers, and new ones follow them."""

import zlib
from collections.abc import Collection
from typing import Any

import numpy as np

from depute.model.graph import Fields
from depute.model.write.builder import Blob
from depute.model.write.original import BUFFER, Original, is_outside

# A cache line, for weights that are mapped and used in place.
_OUTSIDE_ALIGNMENT = 64


class Buffers:
    def __init__(self, original: Original) -> None:
        self._had_none = original.root is not None and not original.all("buffers")
        self._stored: list[Fields] = list(original.all("buffers")) or [{}]  # 0 stands for no data
        self._contents = [original.data(table, BUFFER) for table in self._stored]
        self._by_place = {(c.ctypes.data, len(c)): i for i, c in enumerate(self._contents) if i}
        self._by_checksum: dict[int, list[int]] = {}
        users = (*original.tensors(), *original.all("metadata"))
        # Those whose users are all gone are emptied. One that never had a user is kept.
        self._abandoned = {table.get("buffer", 0) for table in users} - {0}

    def content(self, index: int) -> np.ndarray | None:
        return self._contents[index] if index < len(self._contents) else None

    def keep(self, index: int) -> int:
        self._abandoned.discard(index)
        return index

    def add(self, content: np.ndarray) -> int:
        """Returns the number of a buffer that holds these bytes. Equal new ones are shared."""
        if not len(content):
            return 0
        if index := self._by_place.get((content.ctypes.data, len(content))):
            return self.keep(index)
        alike = self._by_checksum.setdefault(zlib.crc32(content.data), [])
        if not (index := next((i for i in alike if are_equal(self._contents[i], content)), 0)):
            alike.append(index := len(self._contents))
            self._stored.append({})
            self._contents.append(content)
        self._by_place[self._contents[index].ctypes.data, len(content)] = index
        return index

    def tables(self, outside: Collection[int]) -> list[Fields]:
        """Those in `outside` go outside the FlatBuffer, as do those that were there."""
        if self._had_none and len(self._stored) == 1:
            return []
        return [
            {} if i in self._abandoned else with_data(stored, BUFFER, content, i in outside)
            for i, (stored, content) in enumerate(zip(self._stored, self._contents, strict=True))
        ]


def with_data(
    stored: Fields, names: tuple[str, str, str], content: np.ndarray, move_outside: bool
) -> dict[str, Any]:
    """A table with its large data. LiteRT takes an empty vector for data, unlike an absent one."""
    inline, offset, size = names
    fields = dict(stored)
    if is_outside(stored, names) or (move_outside and len(content)):
        blob = Blob(content, is_outside=True, alignment=_OUTSIDE_ALIGNMENT)
        return fields | {inline: None, offset: blob, size: len(content)}
    if stored.get(offset, 0) > 1:  # unused, and about to be stale
        fields |= {offset: None, size: None}
    return fields | {inline: Blob(content) if len(content) or inline in stored else None}


def are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    """A view on the same bytes is not read."""
    return len(a) == len(b) and (a.ctypes.data == b.ctypes.data or np.array_equal(a, b))
