"""The classes of a DEX file. LIEF gives neither their interfaces nor what their code calls."""

import struct
from collections.abc import Iterator
from functools import cache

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

_NATIVE, _NO_INDEX = 0x100, 0xFFFFFFFF
_CONST_STRING, _CONST_STRING_JUMBO = 0x1A, 0x1B
_MOVE_RESULT_OBJECT = 0x0C
_INVOKES, _RANGE_INVOKES = range(0x6E, 0x73), range(0x74, 0x79)
_STATIC_FIELDS = range(0x60, 0x6E)
_TYPES = (0x1C, 0x1F, 0x22)  # const-class, check-cast, new-instance
# The length of each instruction in 16-bit units: one by one up to 0x2C, and then in families.
_WIDTHS = [
    *map(int, "112312312311111111123223522321122122333112333"),
    *[2] * 17 + [1] * 6 + [2] * 42,  # comparisons and branches, unused, arrays and fields
    *[3] * 5 + [1] + [3] * 5,  # calls
    *[1] * 23 + [2] * 32 + [1] * 32 + [2] * 19,  # arithmetic
    *[1] * 23 + [4, 4, 3, 3, 2, 2],  # unused, and method handles
]


def read(data: bytes) -> list[Code]:
    try:
        return list(_Dex(data).classes())
    except (struct.error, IndexError, ValueError):
        raise Damaged("damaged: an offset or an index in this DEX file is out of range") from None


class _Dex:
    def __init__(self, data: bytes) -> None:
        self.data = data
        if struct.unpack_from("<I", data, 32)[0] > len(data):
            raise Damaged("damaged: this DEX file is cut short")
        layouts = "<I", "<I", "<III", "<HHI", "<HHI", "<8I"
        tables = (self._table(56 + 8 * i, layout) for i, layout in enumerate(layouts))
        self.strings, self.types, self.protos, self.fields, self.methods, self.definitions = tables
        self.string, self.method = cache(self._string), cache(self._method)

    def classes(self) -> Iterator[Code]:
        for index, _, parent, interfaces, _, _, members, _ in self.definitions:
            name = self._class(index)
            supertypes = [parent] * (parent != _NO_INDEX) + self._type_list(interfaces)
            code = compiled_class(name, [self._class(each) for each in supertypes])
            references: set[str] = set()
            for method, flags, body in self._members(members):
                if flags & _NATIVE:
                    native = compiled_native(name, self.method(method)[1], self._descriptor(method))
                    code.natives.append(native)
                elif body:
                    self._follow(body, self.method(method)[1], code, references)
            yield finish_class(code, references | {call.owner for call in code.calls})

    def _follow(self, offset: int, caller: str, code: Code, references: set[str]) -> None:
        (count,) = struct.unpack_from("<I", self.data, offset + 12)
        units = struct.unpack_from(f"<{count}H", self.data, offset + 16)
        constants: dict[int, int] = {}  # the string that each register last got
        at = 0
        while at < count:
            unit = units[at]
            opcode = unit & 0xFF
            if opcode in _INVOKES or opcode in _RANGE_INVOKES:
                owner, name = self.method(units[at + 1])
                code.calls.append(Call(caller, owner, name))
                if name in LOADERS:
                    held = [constants[r] for r in _registers(units, at) if r in constants]
                    code.loads += [Mention(self.string(index)) for index in held[-1:]]
            elif opcode == _CONST_STRING:
                constants[unit >> 8] = units[at + 1]
            elif opcode == _CONST_STRING_JUMBO:
                constants[unit >> 8] = units[at + 1] | units[at + 2] << 16
            elif opcode == _MOVE_RESULT_OBJECT:
                constants.pop(unit >> 8, None)
            elif opcode in _TYPES:
                references.add(dotted(self._class(units[at + 1])))
            elif opcode in _STATIC_FIELDS:
                references.add(dotted(self._class(self.fields[units[at + 1]][0])))
            elif unit in (0x100, 0x200, 0x300):
                at += _payload(units, at) - 1
            at += _WIDTHS[opcode]

    def _members(self, offset: int) -> Iterator[tuple[int, int, int]]:
        """Yields each method's index, flags and the offset of its code."""
        if not offset:
            return
        numbers = self._numbers(offset)
        static_fields, instance_fields, direct, virtual = (next(numbers) for _ in range(4))
        for _ in range(2 * (static_fields + instance_fields)):
            next(numbers)
        for count in (direct, virtual):
            index = 0
            for _ in range(count):
                index += next(numbers)
                yield index, next(numbers), next(numbers)

    def _numbers(self, offset: int) -> Iterator[int]:
        """Yields the LEB128 numbers from `offset` on."""
        while True:
            value = 0
            for shift in range(0, 35, 7):
                value |= (self.data[offset] & 0x7F) << shift
                offset += 1
                if self.data[offset - 1] < 0x80:
                    break
            yield value

    def _table(self, header: int, layout: str) -> list[tuple[int, ...]]:
        count, offset = struct.unpack_from("<II", self.data, header)
        end = offset + count * struct.calcsize(layout)
        if end > len(self.data):
            raise IndexError
        return list(struct.iter_unpack(layout, self.data[offset:end]))

    def _string(self, index: int) -> str:
        (start,) = self.strings[index]
        while self.data[start] & 0x80:  # its length
            start += 1
        return self.data[start + 1 : self.data.index(0, start + 1)].decode(errors="replace")

    def _type(self, index: int) -> str:
        return self.string(self.types[index][0])

    def _class(self, index: int) -> str:
        return self._type(index).lstrip("[")[1:-1] or "java/lang/Object"

    def _type_list(self, offset: int) -> list[int]:
        count = struct.unpack_from("<I", self.data, offset)[0] if offset else 0
        return list(struct.unpack_from(f"<{count}H", self.data, offset + 4))

    def _method(self, index: int) -> tuple[str, str]:
        owner, _, name = self.methods[index]
        return dotted(self._class(owner)), self.string(name)

    def _descriptor(self, method: int) -> str:
        _, result, parameters = self.protos[self.methods[method][1]]
        return f"({''.join(map(self._type, self._type_list(parameters)))}){self._type(result)}"


def _registers(units: tuple[int, ...], at: int) -> list[int]:
    first, packed = units[at], units[at + 2]
    if first & 0xFF in _RANGE_INVOKES:
        return list(range(packed, packed + (first >> 8)))
    return [*(packed >> shift & 15 for shift in (0, 4, 8, 12)), first >> 8 & 15][: first >> 12]


def _payload(units: tuple[int, ...], at: int) -> int:
    """Returns the length of a switch's table, or of an array's data."""
    kind, size = units[at] >> 8, units[at + 1]
    if kind == 3:
        return 4 + (size * (units[at + 2] | units[at + 3] << 16) + 1) // 2
    return 4 + 2 * size if kind == 1 else 2 + 4 * size
