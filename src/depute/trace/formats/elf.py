"""A shared library: its segments, symbols, strings, and tables for `RegisterNatives`."""

import mmap
import re
from pathlib import Path

import lief
from lief import ELF

from depute.trace.formats.records import Elf, Entry
from depute.trace.formats.sandbox import Damaged

_ABIS = {183: "arm64-v8a", 40: "armeabi-v7a", 3: "x86", 62: "x86_64", 243: "riscv64"}
_OTHER_MACHINES = {164: "hexagon"}
_DESCRIPTOR = re.compile(r"\((\[*([ZBCSIJFD]|L[^;()]+;))*\)(V|\[*([ZBCSIJFD]|L[^;()]+;))")
# Keeps what can be printed, and makes a line of each run of it.
_LINES = bytes(byte if 32 <= byte < 127 else 10 for byte in range(256))

lief.logging.disable()


def read(path: Path) -> Elf:
    config = ELF.ParserConfig()
    config.parse_notes = config.parse_overlay = False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        binary = ELF.parse(path, config)
        if binary is None:
            raise Damaged("damaged: its ELF header cannot be read")
        return _Reader(binary, data).library()


def _text(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode(errors="replace")


class _Reader:
    def __init__(self, binary: ELF.Binary, data: mmap.mmap) -> None:
        self.binary, self.data = binary, data
        self.loads = [s for s in binary.segments if s.type == ELF.Segment.TYPE.LOAD]
        self.ranges = [(s.virtual_address, s.physical_size, s.file_offset) for s in self.loads]
        if not self.loads:
            raise Damaged("damaged: it has no segment to load")
        if any(offset + size > len(data) for _, size, offset in self.ranges):
            raise Damaged("damaged: it is cut short, inside a segment")
        self.word = 8 if data[4] == 2 else 4

    def library(self) -> Elf:
        exports, imports = set(), set()
        for symbol in self.binary.dynamic_symbols:
            name = _text(symbol.name)
            if not symbol.shndx:
                imports.add(name)
            elif symbol.binding != ELF.Symbol.BINDING.LOCAL:
                exports.add(name)
        jni = {n for n in exports if re.match(r"(_Z\d+)?Java_|JNI_OnLoad$", n)}
        entries = list(self.binary.dynamic_entries)
        needs = [_text(e.name) for e in entries if isinstance(e, ELF.DynamicEntryLibrary)]
        sonames = [_text(e.name) for e in entries if isinstance(e, ELF.DynamicSharedObject)]
        versions = {
            _text(each.name)
            for version in self.binary.symbols_version_definition
            for each in version.auxiliary_symbols
        }
        local_names = self._local_names() - imports
        machine = int.from_bytes(self.data[18:20], "little")
        return Elf(
            abi=(_ABIS | _OTHER_MACHINES).get(machine, f"machine {machine}"),
            for_android=machine in _ABIS and not any(re.search(r"\.so\.\d", n) for n in needs),
            soname=next(iter(sonames), None),
            needs=needs,
            alignment=min(segment.alignment for segment in self.loads),
            stripped=not local_names,
            jni=jni,
            table=self._table() if jni else [],
            symbols="\n".join(["", *sorted(exports | versions | local_names), ""]),
            imports="\n".join(["", *sorted(imports), ""]),
            strings=self._strings(),
        )

    def _local_names(self) -> set[str]:
        section = self.binary.get_section(".strtab")
        names = bytes(section.content).decode(errors="replace").split("\0") if section else []
        return {name.partition("@")[0] for name in names if name}

    def _strings(self) -> str:
        """Returns the strings in the constants. Debug information would name absent code."""
        spans = [
            (section.offset, section.size)
            for section in self.binary.sections
            if _text(section.name).startswith((".rodata", ".data", ".lrodata"))
        ] or [(offset, size) for _, size, offset in self.ranges]
        content = b"\n".join(self.data[start : start + size] for start, size in spans)
        return b"\n".join(
            [b"", *filter(None, content.translate(_LINES).split(b"\n")), b""]
        ).decode()

    def _table(self) -> list[Entry]:
        """Finds `RegisterNatives` rows: pointers to a name, a descriptor and a function."""
        pointers = self._pointers()
        rows = []
        for address in sorted(pointers):
            descriptor, function = (pointers.get(address + i * self.word) for i in (1, 2))
            if descriptor is None or function is None or self._at(descriptor, 1) != b"(":
                continue
            name, text = self._string(pointers[address]), self._string(descriptor)
            if name.replace("$", "_").isidentifier() and _DESCRIPTOR.fullmatch(text):
                rows.append((name, text, function))
        symbols = [*self.binary.symtab_symbols, *self.binary.dynamic_symbols] if rows else []
        names = {s.value: _text(s.name) for s in symbols if s.is_function and s.shndx}
        return [Entry(name, text, names.get(at, f"{at:#x}")) for name, text, at in rows]

    def _pointers(self) -> dict[int, int]:
        found = {}
        for each in self.binary.dynamic_relocations:
            # Only RELA has the addend in the entry. Android's packed form may be either.
            addend = each.addend
            if not addend and not each.is_rela:
                addend = int.from_bytes(self._at(each.address, self.word), "little")
            found[each.address] = addend + (each.symbol.value if each.symbol else 0)
        return found

    def _string(self, address: int) -> str:
        return _text(self._at(address, 2048).partition(b"\0")[0])

    def _at(self, address: int, count: int) -> bytes:
        for start, size, offset in self.ranges:
            if 0 <= address - start < size:
                return self.data[offset + address - start : offset + address - start + count]
        return b""
