"""Tables to a FlatBuffer. Large data is not copied into it, but follows it as separate pieces."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np

from depute.model import schema
from depute.model.graph import Fields

Piece = bytes | bytearray | memoryview

# A field is an offset to something already written, a (struct code, value) pair, or absent.
Field = int | tuple[str, Any] | None

_PREPEND = {
    "?": "Bool",
    "b": "Int8",
    "B": "Uint8",
    "i": "Int32",
    "I": "Uint32",
    "q": "Int64",
    "Q": "Uint64",
    "f": "Float32",
}
# LiteRT reads weights in place, and XNNPACK may read this far past their end.
ALIGNMENT = 16


@dataclass(eq=False)
class Blob:
    """Bytes that follow the tables: as a vector, or outside the FlatBuffer, at a file offset."""

    content: np.ndarray
    is_outside: bool = False
    alignment: int = ALIGNMENT
    # Where it starts in the file, once that is laid out.
    position: int = 0


class Builder:
    """Writes tables by slot, as `flatbuffer.Table` reads them."""

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()
        # Each field that refers to a blob, by its distance from the end of the tables.
        self.links: list[tuple[int, Blob]] = []

    def table(self, fields: Mapping[int, Field | Blob]) -> int:
        self._builder.StartObject(max(fields, default=0) + 1)
        for slot, field in fields.items():
            if isinstance(field, Blob):
                self._scalar(slot, "Q" if field.is_outside else "I", 0)
                self.links.append((self._builder.Offset(), field))
            elif isinstance(field, tuple):
                self._scalar(slot, *field)
            elif field is not None:
                self._builder.PrependUOffsetTRelativeSlot(slot, field, 0)
        return self._builder.EndObject()

    def _scalar(self, slot: int, code: str, value: Any) -> None:
        getattr(self._builder, f"Prepend{_PREPEND[code]}Slot")(slot, value, None)

    def tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return self._builder.EndVector()

    def array(self, values: Any, code: str = "i") -> int:
        array = np.array(values, "<" + code)
        if code == "B":  # bytes may hold anything
            self._builder.Prep(ALIGNMENT, len(array))
        return self._builder.CreateNumpyVector(array)

    def string(self, text: str | bytes) -> int:
        return self._builder.CreateString(text)

    def finish(self, root: int, identifier: bytes) -> bytes:
        self._builder.Finish(root, identifier)
        return bytes(self._builder.Output())


class File:
    """A model's tables, then the blobs inside its FlatBuffer, then those outside it."""

    def __init__(self, model: Fields, loose: Sequence[Blob]) -> None:
        """No table refers to the blobs in `loose`."""
        builder = Builder()
        tables = bytearray(builder.finish(_table(builder, "Model", model), schema.IDENTIFIER))
        self.pieces: list[Piece] = [tables]
        self.size = len(tables)
        self._tables, self._links = tables, builder.links
        blobs = [*(blob for _, blob in self._links), *loose]
        self._place([blob for blob in blobs if not blob.is_outside])
        self.flatbuffer_size = self.size
        self._place([blob for blob in blobs if blob.is_outside])

    def link(self) -> None:
        """Points the tables at the blobs. The FlatBuffer must be within its limit."""
        for distance, blob in self._links:
            field = len(self._tables) - distance
            if blob.is_outside:
                struct.pack_into("<Q", self._tables, field, blob.position)
            else:
                struct.pack_into("<I", self._tables, field, blob.position - 4 - field)

    def add(self, piece: Piece) -> None:
        self.pieces.append(piece)
        self.size += len(piece)

    def _place(self, blobs: Sequence[Blob]) -> None:
        """Views on the same bytes are written once."""
        positions: dict[tuple[int, int, int], int] = {}
        for blob in blobs:
            content = blob.content
            if (key := (content.ctypes.data, len(content), blob.alignment)) not in positions:
                length = b"" if blob.is_outside else struct.pack("<I", len(content) % 2**32)
                self.add(bytes(-(self.size + len(length)) % blob.alignment) + length)
                positions[key] = self.size
                self.add(content.data)
            blob.position = positions[key]
        if blobs:
            self.add(bytes(ALIGNMENT + -self.size % ALIGNMENT))


def _table(builder: Builder, name: str, fields: Fields) -> int:
    """A field that is None is left out."""
    slots: dict[int, Field | Blob] = {}
    for field in schema.tables()[name]:
        if (value := fields.get(field.name)) is None:
            continue
        kind = field.type
        if members := schema.UNIONS.get(kind):
            kind = members[fields[f"{field.name}_type"] - 1]
        if isinstance(value, Blob):
            slots[field.slot] = value
        elif kind == "string":
            slots[field.slot] = builder.string(value)
        elif kind not in schema.tables():
            code = field.code
            slots[field.slot] = builder.array(value, code) if field.is_vector else (code, value)
        elif field.is_vector:
            slots[field.slot] = builder.tables([_table(builder, kind, each) for each in value])
        else:
            slots[field.slot] = _table(builder, kind, value)
    return builder.table(slots)
