"""Binds each native method as the runtime would: to an export, or to a row of a table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from depute.trace.formats.cpp import CppFile, Macros, expand
from depute.trace.formats.records import Code, Elf, NativeMethod, parameters_of
from depute.trace.report import Native

T = TypeVar("T")

_ESCAPES = {"_": "_1", ";": "_2", "[": "_3", ".": "_", "/": "_"}
_UNESCAPES = {"_1": "_", "_2": ";", "_3": "[", "_": "/"}


class Written(NamedTuple):
    """An entry point in C or C++ source."""

    name: str
    file: CppFile
    line: int
    has_c_linkage: bool


def export_name(owner: str, method: str) -> str:
    """Returns a native's short symbol, as in chapter 2 of the JNI specification."""
    return "Java_" + re.sub("[^A-Za-z0-9]", _escape, f"{owner}.{method}")


def _escape(match: re.Match[str]) -> str:
    units = re.findall("....", match[0].encode("utf-16-be", "surrogatepass").hex())
    return _ESCAPES.get(match[0]) or "".join(f"_0{unit}" for unit in units)


def _split(export: str) -> tuple[str, tuple[str, ...] | None]:
    """Returns a symbol's short name, and the parameters that an overload's long name adds."""
    # A name that starts with "_" or "$" puts two underscores in a row as well.
    short, *rest = re.split("__(?![01])", export, maxsplit=1)
    if not rest:
        return short, None
    written = re.sub(
        "_0[0-9a-f]{4}|_[123]?", lambda m: _UNESCAPES.get(m[0]) or chr(int(m[0][1:], 16)), rest[0]
    )
    return short, parameters_of(written)


def _overload(method: NativeMethod, options: Sequence[tuple[tuple[str, ...] | None, T]]) -> list[T]:
    """Returns the options whose parameters fit. In source, any class may match any other."""

    def loosely(types: tuple[str, ...]) -> list[str]:
        return [re.sub(r"^[A-Z]\w*", "Object", each) for each in types]

    exact = [value for types, value in options if types in (None, method.parameters)]
    if exact or method.descriptor:
        return exact
    return [v for types, v in options if types and loosely(types) == loosely(method.parameters)]


class Binder:
    def __init__(self, libraries: list[Elf], sources: list[CppFile]) -> None:
        self._libraries, self._sources = [each for each in libraries if each.jni], sources
        self._exports: dict[str, list] = defaultdict(list)
        self._mangled: dict[str, tuple[Elf, str]] = {}
        for elf in self._libraries:
            for symbol in sorted(elf.jni):
                if mangled := re.match(r"_Z(\d{1,4})(.*)", symbol):
                    self._mangled[_split(mangled[2][: int(mangled[1])])[0]] = elf, symbol
                else:
                    short, parameters = _split(symbol)
                    self._exports[short].append((parameters, (elf, symbol)))
        self._written: dict[str, list] = defaultdict(list)
        self._peers = {name: java for each in sources for name, java in each.peers.items()}
        self._read_sources()

    def bind(self, method: NativeMethod, code: Code) -> Native:
        owner, name, parameters, descriptor, line = method
        found = Native(owner, name, [*parameters], descriptor, code.file, line)
        short = export_name(owner, name)
        loaded = {f"lib{each.name}.so" for each in code.loads}
        siblings = {each.name for each in code.natives if each.owner == method.owner}
        if exported := _overload(method, self._exports.get(short, [])):
            found.binding, found.basis = "export", "seen"
            _place(found, exported, loaded)
        elif rows := self._rows(method, siblings):
            is_named = all(_names_class(elf, method.owner) for elf, _ in rows)
            found.binding = "fbjni" if _uses_fbjni(rows[0][0], code) else "table"
            found.basis = "seen" if is_named else "inferred"
            _place(found, rows, loaded)
        elif likely := [(e, None) for e in self._libraries if _may_register(e, method)]:
            found.binding = "fbjni" if _uses_fbjni(likely[0][0], code) else "table"
            found.basis = "inferred"
            found.note = "JNI_OnLoad is exported, and the class's and method's names are strings"
            _place(found, likely, loaded)
        elif short in self._mangled:
            elf, symbol = self._mangled[short]
            found.note = f'{elf.name} exports it C++-mangled, as {symbol}: it lacks extern "C"'
            return found
        if found.binding in (None, "export"):
            self._to_definition(found, method, short)
        if not found.function_file and found.binding != "export":
            self._to_written_row(found, method)
        found.bound = found.binding is not None
        return found

    def _rows(self, method: NativeMethod, siblings: set[str]) -> list[tuple[Elf, str]]:
        """Returns each library's row for the method, preferring one beside its class's others."""
        found = []
        for elf in self._libraries:
            options = [
                (parameters_of(row.descriptor), at)
                for at, row in enumerate(elf.table)
                if row.name == method.name and method.descriptor in (None, row.descriptor)
            ]
            is_whole = siblings <= {row.name for row in elf.table}
            fits = _overload(method, options)
            if fits and (_names_class(elf, method.owner) or (is_whole and len(siblings) > 1)):
                scores = [
                    len(siblings & {r.name for r in elf.table[max(at - 1, 0) : at + 2]})
                    for at in fits
                ]
                found.append((elf, elf.table[fits[scores.index(max(scores))]].function))
        return found

    def _to_definition(self, found: Native, method: NativeMethod, short: str) -> None:
        for each in _overload(method, self._written.get(short, []))[:1]:
            if not each.has_c_linkage and not found.binding:
                found.note = f'{each.file.file}:{each.line} defines it without extern "C"'
                return
            found.binding, found.basis, found.function = "export", "seen", each.name
            found.function_file, found.function_line = each.file.file, each.line

    def _to_written_row(self, found: Native, method: NativeMethod) -> None:
        path, options = method.owner.replace(".", "/"), []
        named_in = [each for each in self._sources if path in each.class_names]
        for source in sorted(self._sources, key=lambda each: each not in named_in):
            for row in (each for each in source.registered if each.name == method.name):
                peer = source.peers.get(row.holder or "") or self._peers.get(row.holder or "")
                if peer == method.owner or (not peer and named_in):
                    types = parameters_of(row.descriptor) if row.descriptor else None
                    options.append((types, (source, row, bool(peer) or source in named_in)))
        for source, row, is_certain in _overload(method, options)[:1]:
            found.binding = "table" if row.holder is None else "fbjni"
            found.basis, found.note = "seen" if is_certain else "inferred", None
            found.function, found.function_file = row.function, source.file
            last = row.function.rpartition("::")[2]
            bodies = [each for each in source.definitions if f"::{each.name}".endswith(f"::{last}")]
            bodies.sort(key=lambda each: not each.name.endswith(row.function))
            found.function_line = bodies[0].line if bodies else row.line

    def _read_sources(self) -> None:
        shared: Macros = {
            name: macro for each in self._sources for name, macro in each.macros.items()
        }
        defined, declared = [], set()
        for source in self._sources:
            macros = shared | _of_header(source, self._sources) | source.macros
            for function in source.functions:
                text = function.written
                text = text if text.startswith("Java_") else expand(text, macros)
                if name := re.search(r"\bJava_\w+", text):
                    is_c = function.has_c_linkage or source.file.endswith(".c") or '"C"' in text
                    if is_c:
                        declared.add(name[0])
                    if function.is_defined:
                        defined.append((name[0], source, function.line))
        for symbol, source, line in defined:
            short, parameters = _split(symbol)
            # A header that javac writes for the build declares it, though it is not in the tree.
            generated = short.rpartition("_")[0].removeprefix("Java_") + ".h"
            is_c = symbol in declared or generated in source.includes
            self._written[short].append((parameters, Written(symbol, source, line, is_c)))


def _of_header(source: CppFile, sources: list[CppFile]) -> Macros:
    """Returns the macros of the headers that it includes, since others may define them too."""
    headers = (each for each in sources if each.file.rpartition("/")[2] in source.includes)
    return {name: macro for each in headers for name, macro in each.macros.items()}


def _place(found: Native, options: Sequence[tuple[Elf, str | None]], loaded: set[str]) -> None:
    elf, found.function = next((each for each in options if each[0].name in loaded), options[0])
    found.library = elf.name
    same = [each for each, _ in options if each.name == elf.name]
    found.abis = sorted({each.abi for each in same if each.for_android == elf.for_android})


def _names_class(elf: Elf, owner: str) -> bool:
    path = owner.replace(".", "/")
    return f"{path}\n" in elf.strings or f"\nL{path};\n" in elf.strings


def _may_register(elf: Elf, method: NativeMethod) -> bool:
    """Whether the library may register the method in a table built at run time, as fbjni does."""
    if "JNI_OnLoad" not in elf.jni or f"{method.name}\n" not in elf.strings:
        return False
    # A row with this name was seen, and did not fit.
    return _names_class(elf, method.owner) and (
        "libfbjni.so" in elf.needs or all(row.name != method.name for row in elf.table)
    )


def _uses_fbjni(elf: Elf, code: Code) -> bool:
    is_hybrid = any(each.name.startswith("com.facebook.jni.Hybrid") for each in code.imports)
    return is_hybrid or "libfbjni.so" in elf.needs or "com/facebook/jni/HybridData" in elf.strings
