"""`--to ios`: a Swift package, around an XCFramework of static libraries."""

import plistlib
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from depute.export.destination import MARK
from depute.export.forms.app_code import escaped, float_literal
from depute.export.forms.package import Build, End, Package, filled
from depute.library import toolchain
from depute.library.app_names import class_prefix
from depute.library.platforms import IOS, IOS_SIMULATORS, PLATFORMS, Platform

_FAT_MAGIC, _FAT_ALIGNMENT_BITS = 0xCAFEBABE, 3
# Mach-O's CPU type and subtype.
_CPUS = {"arm64": (0x0100000C, 0), "x86_64": (0x01000007, 3)}


@dataclass(frozen=True)
class _Slice:
    """One library of an XCFramework."""

    system: str
    platforms: Sequence[Platform]
    variant: str | None = None

    @property
    def by_architecture(self) -> dict[str, Platform]:
        return {platform.name.rpartition("-")[2]: platform for platform in self.platforms}

    @property
    def identifier(self) -> str:
        return "-".join(filter(None, (self.system, "_".join(self.by_architecture), self.variant)))


_SLICES = (
    _Slice("ios", [IOS]),
    _Slice("ios", IOS_SIMULATORS, "simulator"),
    _Slice("macos", [PLATFORMS["macos-arm64"], PLATFORMS["macos-x86_64"]]),
)


def pack(build: Build) -> Package:
    name = build.contents.name
    module = _module(name)
    framework, library = f"C{module}.xcframework", f"libC{module}.a"
    files: dict[str, str | Path] = {
        "Package.swift": filled("ios/Package.swift", name, module=module),
        # One file, so that exporting again never leaves a class behind that the library lacks.
        f"Sources/{module}/{module}.swift": _swift(build),
        f"{framework}/Info.plist": _property_list(library),
    }
    for each in _SLICES:
        files[f"{framework}/{each.identifier}/{library}"] = _library(build, each)
        # Xcode copies every XCFramework's headers into one folder, where module maps would collide.
        # Clang also looks in a subfolder that has the module's name.
        headers = f"{framework}/{each.identifier}/Headers/C{module}"
        files[f"{headers}/module.modulemap"] = filled("ios/module.modulemap", name, module=module)
        files[f"{headers}/C{module}.h"] = filled("ios/bridge.h", name)
    return Package(files, [p for each in _SLICES for p in each.platforms], _usage(build))


def _module(name: str) -> str:
    return f"Depute{class_prefix(name)}"  # the name by itself might be a keyword, or Apple's


def _library(build: Build, piece: _Slice) -> Path:
    archives = {
        cpu: toolchain.static(build.sources(platform.architecture), platform, build.contents.name)
        for cpu, platform in piece.by_architecture.items()
    }
    if len(archives) == 1:
        return next(iter(archives.values()))
    (path := build.folder / f"{piece.identifier}.a").write_bytes(_universal(archives))
    return path


def _universal(archives: Mapping[str, Path]) -> bytes:
    """What Apple's `lipo -create` writes, as `mach-o/fat.h` describes it."""
    header, entry = struct.Struct(">2I"), struct.Struct(">5I")
    content = bytearray(header.size + len(archives) * entry.size)
    header.pack_into(content, 0, _FAT_MAGIC, len(archives))
    for number, (cpu, path) in enumerate(archives.items()):
        content += bytes(-len(content) % (1 << _FAT_ALIGNMENT_BITS))
        place = len(content), path.stat().st_size, _FAT_ALIGNMENT_BITS
        entry.pack_into(content, header.size + number * entry.size, *_CPUS[cpu], *place)
        content += path.read_bytes()
    return bytes(content)


def _property_list(library: str) -> str:
    libraries = [
        dict(
            BinaryPath=library,
            HeadersPath="Headers",
            LibraryIdentifier=each.identifier,
            LibraryPath=library,
            SupportedArchitectures=[*each.by_architecture],
            SupportedPlatform=each.system,
            **({"SupportedPlatformVariant": each.variant} if each.variant else {}),
        )
        for each in _SLICES
    ]
    root = dict(
        AvailableLibraries=libraries, CFBundlePackageType="XFWK", XCFrameworkFormatVersion="1.0"
    )
    return plistlib.dumps(root).decode().replace("<plist ", f"<!-- {MARK}. -->\n<plist ", 1)


def _swift(build: Build) -> str:
    name, classes = build.contents.name, []
    prefix = class_prefix(name)
    if build.contents.delegated:
        classes.append(filled("ios/Delegate.swift", name, Name=prefix))
    if build.contents.standalone:
        inputs, outputs = ("".join(map(_tensor, ends)) for ends in build.ends())
        classes.append(filled("ios/Model.swift", name, Name=prefix, inputs=inputs, outputs=outputs))
    return filled("ios/Library.swift", name, module=_module(name), classes="\n".join(classes))


def _tensor(end: End) -> str:
    return (
        f"\n    Tensor(name: {_quoted(end.name)}, signatureName: {_quoted(end.signature_name)},"
        f"\n           type: {_quoted(end.type)}, shape: {[*end.shape]}, bytes: {end.bytes},"
        f" scale: {float_literal(end.scale)}, zeroPoint: {end.zero_point}),"
    )


def _quoted(text: str) -> str:
    return escaped(text, lambda each: f"\\u{{{ord(each):x}}}")


def _usage(build: Build) -> list[str]:
    module, prefix = _module(build.contents.name), class_prefix(build.contents.name)
    lines = [
        f"// In Xcode: File > Add Package Dependencies > Add Local, and pick {build.destination}",
        f"import {module}",
    ]
    if build.contents.delegated:
        lines += [
            "",
            "// With TensorFlowLiteSwift",
            f"extension {module}.{prefix}Delegate: TensorFlowLite.Delegate {{",
            "  public var cDelegate: CDelegate { CDelegate(handle) }",
            "}",
            f"let delegates: [Delegate]? = {prefix}Delegate().map {{ [$0] }}",
            "let interpreter = try Interpreter(modelPath: path, delegates: delegates)",
        ]
    if build.contents.standalone:
        inputs = ", ".join(f"input{number}" for number in range(len(build.ends()[0])))
        lines += [
            "",
            "// With no runtime",
            f"let model = {prefix}Model(threadCount: 4)!",
            f"let outputs: [Data] = try model.run([{inputs}])",
        ]
    return lines
