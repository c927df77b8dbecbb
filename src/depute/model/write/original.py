"""The file that a model was read from, for what belongs to none of its tensors or nodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from depute.errors import ModelError
from depute.model.flatbuffer import Source
from depute.model.graph import Fields
from depute.model.stored import Stored

# Offsets may all point into one large object, so a small file can describe endless data.
_MAX_GROWTH = 8
# Each table with large data: its field for data inside the FlatBuffer, and those for outside.
BUFFER = "data", "offset", "size"
CUSTOM_OPTIONS = "custom_options", "large_custom_options_offset", "large_custom_options_size"


class Original:
    """All of it is decoded, so a field that cannot be written raises `ModelError` here."""

    def __init__(self, content: memoryview) -> None:
        """`content` is empty for a model that was built in memory."""
        self._source = _Measured(content)
        self._spans: set[tuple[int, int]] = set()
        self._bytes_left = _MAX_GROWTH * len(content)
        self.content = content
        self.root: Fields | None = Stored(self._source.root(), "Model") if content else None
        _decode(self.root)
        for tables, names in ((self.all("buffers"), BUFFER), (self.operators(), CUSTOM_OPTIONS)):
            for table in tables:
                self._count(self.data(table, names))

    @property
    def end(self) -> int:
        """Where the last of what has been read ends."""
        return self._source.end

    def all(self, name: str) -> Any:
        """A vector of the root table."""
        return (self.root or {}).get(name, ())

    def tensors(self) -> Iterator[Fields]:
        return (each for graph in self.all("subgraphs") for each in graph.get("tensors", ()))

    def operators(self) -> Iterator[Fields]:
        return (each for graph in self.all("subgraphs") for each in graph.get("operators", ()))

    def data(self, table: Fields, names: tuple[str, str, str]) -> np.ndarray:
        inline, offset, size = names
        if is_outside(table, names):
            return self.span(table[offset], table.get(size, 0))
        return table.get(inline, np.empty(0, np.uint8))

    def span(self, start: int, size: int) -> np.ndarray:
        return self._count(np.frombuffer(self._source.span(start, size), np.uint8))

    def _count(self, data: np.ndarray) -> np.ndarray:
        if (span := (data.ctypes.data, len(data))) not in self._spans:
            self._spans.add(span)
            self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise ModelError("it is damaged: its buffers overlap many times over")
        return data


def is_outside(table: Fields, names: tuple[str, str, str]) -> bool:
    """Offsets 0 and 1 both mean that the data is inside the FlatBuffer."""
    inline, offset, _ = names
    return table.get(offset, 0) > 1 and not len(table.get(inline, ()))


class _Measured(Source):
    end = 0

    def span(self, start: int, size: int) -> memoryview:
        span = super().span(start, size)
        self.end = max(self.end, start + size)
        return span


def _decode(value: Any) -> None:
    if isinstance(value, list | Stored):
        for each in value if isinstance(value, list) else value.values():
            _decode(each)
