"""Reads a Protocol Buffers message by field number, without its schema."""

import struct
from collections import defaultdict

from depute.errors import ModelError
from depute.llm.bundles.bundle import MOST_METADATA_BYTES, Affixes

_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_DAMAGED = "its metadata is damaged"


class Message:
    def __init__(self, content: bytes | memoryview) -> None:
        if len(content) > MOST_METADATA_BYTES:
            raise ModelError(f"its metadata has more than {MOST_METADATA_BYTES:,} bytes")
        # The bytes of each occurrence of a field. A packed list then reads like a repeated one.
        self._fields = defaultdict[int, list[bytes]](list)
        content, at = bytes(content), 0
        while at < len(content):
            key, at = _varint(content, at)
            number, kind = divmod(key, 8)
            if kind == _VARINT:
                size = _varint(content, at)[1] - at
            elif kind == _SIZED:
                size, at = _varint(content, at)
            else:
                size = _FIXED_SIZES.get(kind, -1)
            if not number or not 0 <= size <= len(content) - at:
                raise ModelError(_DAMAGED)
            self._fields[number].append(content[at : at + size])
            at += size

    def __contains__(self, number: int) -> bool:
        return bool(self._fields[number])

    def integers(self, number: int) -> tuple[int, ...]:
        content, at, found = b"".join(self._fields[number]), 0, []
        while at < len(content):
            value, at = _varint(content, at)
            found.append(value - (value >> 63 << 64))
        return tuple(found)

    def integer(self, number: int) -> int:
        return (0, *self.integers(number))[-1]

    def real(self, number: int) -> float:
        content = [bytes(4), *self._fields[number]][-1]
        if len(content) != 4:
            raise ModelError(_DAMAGED)
        return struct.unpack("<f", content)[0]

    def texts(self, number: int) -> list[str]:
        try:
            return [content.decode() for content in self._fields[number]]
        except UnicodeDecodeError:
            raise ModelError(_DAMAGED) from None

    def text(self, number: int) -> str:
        return ["", *self.texts(number)][-1]

    def messages(self, number: int) -> list["Message"]:
        return [Message(content) for content in self._fields[number]]

    def message(self, number: int) -> "Message":
        return Message(b"".join(self._fields[number]))


def _varint(content: bytes, start: int) -> tuple[int, int]:
    """Returns the varint at `start`, and the position after it."""
    value = 0
    for i, byte in enumerate(content[start : start + 10]):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value % 2**64, start + i + 1
    raise ModelError(_DAMAGED)


def affixes_by_role(roles: Message, prefix: int, suffix: int) -> dict[str, Affixes]:
    """Both formats number the roles alike, but not the two fields of each."""
    numbered = enumerate(("user", "assistant", "system"), 1)
    found = {role: roles.message(number) for number, role in numbered if number in roles}
    return {role: Affixes(each.text(prefix), each.text(suffix)) for role, each in found.items()}
