"""A class file, as chapter 4 of the JVM's specification has it."""

import struct
from collections.abc import Iterator
from typing import Any

from depute.trace.formats.records import (
    LOADERS,
    Call,
    Code,
    compiled_class,
    compiled_native,
    dotted,
    finish_class,
)
from depute.trace.formats.sandbox import Damaged
from depute.trace.report import Mention

_NATIVE = 0x100
_UTF8, _LONG, _DOUBLE, _CLASS, _STRING = 1, 5, 6, 7, 8
_CONSTANTS = {
    **dict.fromkeys((_CLASS, _STRING, 16, 19, 20), ">H"),
    **dict.fromkeys((3, 4, 9, 10, 11, 12, 17, 18), ">HH"),
    _LONG: ">Q",
    _DOUBLE: ">Q",
    15: ">BH",
}
_LDC, _LDC_W, _IINC, _TABLE_SWITCH, _LOOKUP_SWITCH, _WIDE = 18, 19, 132, 170, 171, 196
_INVOKES = range(182, 186)
# Instructions of more than one byte.
_WIDTHS = {
    **dict.fromkeys((16, 18, *range(21, 26), *range(54, 59), 169, 188), 2),
    **dict.fromkeys((17, 19, 20, 132, *range(153, 169), *range(178, 185)), 3),
    **dict.fromkeys((187, 189, 192, 193, 198, 199), 3),
    197: 4,
    **dict.fromkeys((185, 186, 200, 201), 5),
}


def read(data: bytes) -> list[Code]:
    try:
        return [_ClassFile(data).code()]
    except (struct.error, LookupError, ValueError, TypeError, AttributeError):
        raise Damaged("damaged: this class file is cut short, or an index is wrong") from None


class _ClassFile:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 8
        self.pool: list[tuple[int, Any]] = [(0, None)]
        count = self._short()
        while len(self.pool) < count:
            (tag,) = self._take(">B")
            if tag == _UTF8:
                self.pool.append((tag, self._take(f"{self._short()}s")[0].decode(errors="replace")))
            else:
                value = self._take(_CONSTANTS[tag])
                self.pool += [(tag, value)] * (2 if tag in (_LONG, _DOUBLE) else 1)

    def code(self) -> Code:
        _, this, parent, count = self._take(">4H")
        supertypes = [self._name(i) for i in (parent, *self._take(f">{count}H")) if i]
        code = compiled_class(self._name(this), supertypes)
        list(self._members())  # fields
        for flags, name, descriptor, attributes in self._members():
            if flags & _NATIVE:
                code.natives.append(compiled_native(self._name(this), name, descriptor))
            elif body := attributes.get("Code"):
                self._follow(body[8 : 8 + int.from_bytes(body[4:8], "big")], name, code)
        classes = (self._name(i) for i, (tag, _) in enumerate(self.pool) if tag == _CLASS)
        return finish_class(code, {dotted(name) for name in classes if not name.startswith("[")})

    def _follow(self, body: bytes, caller: str, code: Code) -> None:
        at, constant = 0, None
        while at < len(body):
            opcode, width = body[at], _width(body, at)
            index = int.from_bytes(body[at + 1 : at + min(width, 3)], "big")
            if opcode in (_LDC, _LDC_W) and self.pool[index][0] == _STRING:
                constant = self._name(index)
            elif opcode in _INVOKES:
                owner, method = self.pool[index][1]
                code.calls.append(Call(caller, dotted(self._name(owner)), self._name(method)))
                if constant and self._name(method) in LOADERS:
                    code.loads.append(Mention(constant))
                constant = None
            at += width

    def _members(self) -> Iterator[tuple[int, str, str, dict[str, bytes]]]:
        for _ in range(self._short()):
            flags, name, descriptor, count = self._take(">4H")
            attributes = {}
            for _ in range(count):
                key, size = self._take(">HI")
                (attributes[self._text(key)],) = self._take(f"{size}s")
            yield flags, self._text(name), self._text(descriptor), attributes

    def _name(self, index: int) -> str:
        """Returns the name of a class or a member, or a string's text, in the constant pool."""
        return self._text(self.pool[index][1][0])

    def _text(self, index: int) -> str:
        tag, value = self.pool[index]
        if tag != _UTF8:
            raise ValueError
        return value

    def _short(self) -> int:
        return self._take(">H")[0]

    def _take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(layout, self.data, self.at)
        self.at += struct.calcsize(layout)
        return values


def _width(body: bytes, at: int) -> int:
    opcode = body[at]
    if opcode == _WIDE:
        return 6 if body[at + 1] == _IINC else 4
    if opcode not in (_TABLE_SWITCH, _LOOKUP_SWITCH):
        return _WIDTHS.get(opcode, 1)
    head = 4 - at % 4
    if opcode == _LOOKUP_SWITCH:
        return head + 8 + 8 * struct.unpack_from(">I", body, at + head + 4)[0]
    low, high = struct.unpack_from(">ii", body, at + head + 4)
    return head + 12 + 4 * max(high - low + 1, 0)
