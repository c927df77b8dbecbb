"""No Swift compiler or Apple system is here. Clang, a linker and parsers read the package."""

import json
import plistlib
import re
import shutil

import numpy as np
import pytest

from depute.export.destination import MARK
from depute.library.platforms import PLATFORMS
from depute.library.toolchain import link, zig
from tests.support.apps import ODD_NAME, export, layers, streaming
from tests.support.peer import litert

pytestmark = pytest.mark.slow
# For each of an XCFramework's libraries, its platform, and the least version on each architecture.
SLICES = {
    "ios-arm64": ("IOS", {"arm64": 13}),
    "ios-arm64_x86_64-simulator": ("IOS_SIMULATOR", {"arm64": 14, "x86_64": 13}),
    "macos-arm64_x86_64": ("MACOS", {"arm64": 11, "x86_64": 11}),
}
# From Apple's mach/machine.h.
CPUS = {(0x0100000C, 0): "arm64", (0x01000007, 3): "x86_64"}
OF_MODEL = "create run error reset instruction_set destroy".split()
OF_DELEGATE = "delegate_create delegate_nodes_taken delegate_destroy".split()
# All are in the libSystem of each of Apple's systems.
OF_APPLE = """__bzero bzero calloc free getenv malloc memcmp memcpy memmove memset strcmp strlen
    write sched_yield sysctlbyname pthread_create pthread_join pthread_cond_broadcast
    pthread_cond_destroy pthread_cond_init pthread_cond_wait pthread_mutex_destroy
    pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock""".split()


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return export(tmp_path_factory.mktemp("ios"), layers(), "ios", "my_net_1")


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    """Its name is a keyword of Swift and of Objective-C."""
    return export(tmp_path_factory.mktemp("ios"), streaming(), "ios", "self")


def framework(exported):
    (path,) = exported.folder.glob("*.xcframework")
    return path


def library(exported, identifier):
    (path,) = (framework(exported) / identifier).glob("*.a")
    return path


def archives(path):
    """By architecture. One that is not universal is for arm64."""
    data = path.read_bytes()
    magic, count = np.frombuffer(data, ">u4", 2)
    if magic != 0xCAFEBABE:
        return {"arm64": data}
    entries = np.frombuffer(data, ">u4", 5 * count, 8).reshape(-1, 5).tolist()
    assert all(bits >= 3 and start % 2**bits == 0 for *_, start, _, bits in entries)
    return {CPUS[kind, subtype]: data[at : at + size] for kind, subtype, at, size, _ in entries}


def test_the_package_names_what_it_holds_and_is_the_same_each_time(stream, tmp_path):
    files = stream.files()
    assert all(MARK.encode() in data for name, data in files.items() if not name.endswith(".a"))
    manifest = files["Package.swift"].decode()
    assert manifest.startswith("// swift-tools-version: ")
    assert '.binaryTarget(name: "CDeputeSelf", path: "CDeputeSelf.xcframework")' in manifest
    assert '.target(name: "DeputeSelf"' in manifest
    assert b"\nimport CDeputeSelf\n" in files["Sources/DeputeSelf/DeputeSelf.swift"]
    info = plistlib.loads(files["CDeputeSelf.xcframework/Info.plist"])
    listed = {each.pop("LibraryIdentifier"): each for each in info.pop("AvailableLibraries")}
    assert info == dict(CFBundlePackageType="XFWK", XCFrameworkFormatVersion="1.0")
    for identifier, each in listed.items():
        folder = framework(stream) / identifier
        assert each.pop("BinaryPath") == each["LibraryPath"]
        assert (folder / each.pop("HeadersPath")).is_dir()
        assert each.pop("SupportedArchitectures") == [*archives(folder / each.pop("LibraryPath"))]
    assert listed == {
        "ios-arm64": dict(SupportedPlatform="ios"),
        "ios-arm64_x86_64-simulator": dict(
            SupportedPlatform="ios", SupportedPlatformVariant="simulator"
        ),
        "macos-arm64_x86_64": dict(SupportedPlatform="macos"),
    }
    assert export(tmp_path, streaming(), "ios", "self").files() == files


@pytest.mark.parametrize("identifier", SLICES)
def test_each_object_is_for_its_platform(net, tmp_path, identifier):
    macho = pytest.importorskip("lief").MachO
    (system, versions), found = SLICES[identifier], archives(library(net, identifier))
    assert [*found] == [*versions]
    for architecture, archive in found.items():
        assert b"__.SYMDEF" in archive[:100]  # the index that Apple's linker needs
        assert archive.index(b"\xcf\xfa\xed\xfe") % 8 == 0
        (tmp_path / "thin.a").write_bytes(archive)
        zig(tmp_path, "ar", "x", "thin.a")
        parsed = macho.parse(tmp_path / "library.o")
        member = parsed.at(0)
        assert member.header.file_type == macho.Header.FILE_TYPE.OBJECT
        assert member.header.cpu_type.name.lower() == architecture
        assert member.build_version.platform.name == system
        assert member.build_version.minos[0] == versions[architecture]
        outer = [each for each in member.symbols if each.raw_type & 1]  # N_EXT
        defined = {each.name for each in outer if each.numberof_sections}
        assert defined == {f"_my_net_1_{function}" for function in OF_MODEL + OF_DELEGATE}
        assert {each.name[1:] for each in outer if each.name not in defined} <= {*OF_APPLE}
        for name, alignment in (("_library_code", 4096), ("_library_data", 64)):
            symbol = member.get_symbol(name)
            section = member.sections[symbol.numberof_sections - 1]
            assert section.segment_name == "__TEXT"
            assert 2**section.alignment >= alignment
            assert (symbol.value - section.virtual_address) % alignment == 0


@pytest.mark.parametrize("architecture", ["arm64", "x86_64"])
def test_two_packages_go_into_one_program(net, stream, tmp_path, architecture):
    """As Xcode does, it puts all headers in one folder, and finds them there as modules."""
    platform, identifier = PLATFORMS[f"macos-{architecture}"], "macos-arm64_x86_64"
    for exported in (net, stream):
        for entry in (framework(exported) / identifier / "Headers").iterdir():
            shutil.copytree(entry, tmp_path / "include" / entry.name)
    (tmp_path / "main.m").write_text(
        """@import CDeputeMyNet_1;
        @import CDeputeSelf;
        int main(void) { return my_net_1_create(1) && self_delegate_create(1); }"""
    )
    flags = "-fmodules", "-fmodules-cache-path=modules", "-Iinclude", "-Wall", "-Werror"
    zig(tmp_path, "clang", f"--target={platform.triple}", *flags, "-c", "main.m")
    link(tmp_path, platform, "app", "main.o", *(str(library(e, identifier)) for e in (net, stream)))
    parsed = pytest.importorskip("lief").MachO.parse(tmp_path / "app")
    imported = {each.name for each in parsed.at(0).imported_symbols}
    assert "_calloc" in imported and not any(re.match("_my_net|_self", each) for each in imported)


def swift(source):
    grammar = pytest.importorskip("tree_sitter_swift")
    tree_sitter = pytest.importorskip("tree_sitter")
    root = tree_sitter.Parser(tree_sitter.Language(grammar.language())).parse(source).root_node
    assert not root.has_error, source.decode()
    return root


def below(node, kind):
    found = [each for child in node.children for each in below(child, kind)]
    return [node] * (node.type == kind) + found


def literal(text):
    """Reads one of Swift's as JSON, which has no other escape in common with it."""
    assert "\\" not in re.sub(r"\\u\{\w+\}", "", text)
    return json.loads(re.sub(r"\\u\{(\w+)\}", lambda m: json.dumps(chr(int(m[1], 16)))[1:-1], text))


def tensors(root):
    calls = (each for each in below(root, "call_expression") if each.text.startswith(b"Tensor("))
    return [
        {
            each.children[0].text.decode(): literal(each.children[-1].text.decode())
            for each in below(call, "value_argument")
        }
        for call in calls
    ]


def test_the_swift_parses_and_describes_the_model_as_litert_does(net, stream):
    for exported in (net, stream):
        swift((exported.folder / "Package.swift").read_bytes())
        swift("\n".join(exported.result["usage"]).encode())
        (path,) = exported.folder.glob("Sources/*/*.swift")
        root, peer = swift(path.read_bytes()), litert(exported.model.read_bytes())
        peer.allocate_tensors()
        assert tensors(root) == [
            dict(
                name=each["name"],
                signatureName=each["name"],
                type=each["dtype"].__name__.upper(),
                shape=each["shape"].tolist(),
                bytes=peer.get_tensor(each["index"]).nbytes,
                scale=pytest.approx(each["quantization"][0], rel=1e-7),
                zeroPoint=each["quantization"][1],
            )
            for each in peer.get_input_details() + peer.get_output_details()
        ]
    assert tensors(root)[0]["name"] == ODD_NAME
    called = {call.children[0].text.decode() for call in below(root, "call_expression")}
    header = next(framework(stream).rglob("*.h")).read_text()
    functions = {f"self_{function}" for function in OF_MODEL + OF_DELEGATE}
    assert {name for name in called if name.startswith("self_")} == functions
    assert {*re.findall(r"(self_\w+)\(", header)} == functions
