"""No Android runs here. The exported files themselves are loaded, with stand-ins for bionic."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from depute.export.destination import MARK
from tests.stand_ins.android import HERE as STAND_INS
from tests.stand_ins.android import system_libraries
from tests.support.apps import ODD_NAME, export, layers, streaming
from tests.support.emulation import emulated_python
from tests.support.graphs import Graph, assert_close
from tests.support.peer import litert

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
ABIS = {"aarch64": "arm64-v8a", "x86_64": "x86_64"}
# All are in bionic's libc.so and liblog.so at API level 21.
OF_ANDROID = {
    *"""calloc free getenv malloc memcmp memcpy memmove memset strcmp strlen __system_property_get
    getauxval madvise sched_yield pthread_create pthread_join pthread_cond_broadcast
    pthread_cond_destroy pthread_cond_init pthread_cond_wait pthread_mutex_destroy
    pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock __android_log_write""".split()
}


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return export(tmp_path_factory.mktemp("android"), layers(), "android", "my_net_1")


def libraries(exported, architecture):
    return exported.folder / "src" / "main" / "jniLibs" / ABIS[architecture]


def test_the_module_has_what_gradle_looks_for_and_is_the_same_each_time(net, tmp_path):
    files = net.files()
    texts = {name: data.decode() for name, data in files.items() if not name.endswith(".so")}
    assert {*files} - {*texts} == {
        f"src/main/jniLibs/{abi}/libmy_net_1.so" for abi in ABIS.values()
    }
    assert all(MARK in text for text in texts.values())
    assert ElementTree.fromstring(texts["src/main/AndroidManifest.xml"]).tag == "manifest"
    assert "namespace = 'depute.libmy_net_1'" in texts["build.gradle"]
    (rules,) = re.findall("consumerProguardFiles '(.*)'", texts["build.gradle"])
    assert "class depute.libmy_net_1.Native {\n    native <methods>;" in texts[rules]
    assert export(tmp_path, layers(), "android", "my_net_1").files() == files


@pytest.mark.parametrize("architecture", ABIS)
def test_a_library_is_one_that_android_loads(net, architecture):
    elf = pytest.importorskip("lief").ELF
    library = elf.parse(libraries(net, architecture) / "libmy_net_1.so")
    tag, kind, flag = elf.DynamicEntry.TAG, elf.Segment.TYPE, elf.Segment.FLAGS
    assert library.header.machine_type.name.lower() == architecture
    assert library[tag.SONAME].name == "libmy_net_1.so"
    assert library.libraries == ["libc.so", "liblog.so"]
    assert {"calloc"} < {each.name for each in library.imported_symbols if each.name} <= OF_ANDROID
    methods = "createDelegate nodesTaken destroyDelegate create run reset instructionSet destroy"
    functions = "create run error reset instruction_set destroy"
    assert {each.name for each in library.exported_symbols} == {
        *(f"Java_depute_libmy_1net_11_Native_{method}" for method in methods.split()),
        *(f"my_net_1_{function}" for function in functions.split()),
        *(f"my_net_1_delegate_{function}" for function in ("create", "nodes_taken", "destroy")),
        *(f"tflite_plugin_{verb}_delegate" for verb in ("create", "destroy")),
    }
    loaded = [each for each in library.segments if each.type == kind.LOAD]
    assert {each.alignment for each in loaded} == {16384}
    assert all((each.virtual_address - each.file_offset) % 16384 == 0 for each in loaded)
    fixed = library[kind.GNU_RELRO]
    assert (fixed.virtual_address + fixed.virtual_size) % 16384 == 0
    assert not any(each.has(flag.W) and each.has(flag.X) for each in loaded)
    assert not library[kind.GNU_STACK].has(flag.X)
    assert not library.has(tag.TEXTREL)
    assert all(
        library.segment_from_virtual_address(r.address).has(flag.W) for r in library.relocations
    )
    assert library.has(tag.HASH)  # Android 5 cannot read the GNU table


@pytest.mark.parametrize(
    ("core", "expected"),
    [("cortex-a53", "neon"), ("neoverse-n1", "neon-dot"), ("max", "neon-i8mm")],
)
def test_the_arm_library_runs_alone_and_in_litert(net, tmp_path, core, expected):
    python, g = emulated_python("aarch64", core), net.graph
    np.save(tmp_path / "x.npy", *g.feeds.values())
    other = Graph("INT8")
    other.add("RELU", other.input([1, 12, 12, 16]))
    Path(f"{net.model}.other").write_bytes(other.content())
    arguments = libraries(net, "aarch64") / "libmy_net_1.so", net.model, "x.npy", "results.npz"
    system = f"LD_LIBRARY_PATH={system_libraries(tmp_path, 'aarch64')}"
    command = python[0], "-E", system, *python[1:], HERE / "android_client.py", *arguments
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    with np.load(tmp_path / "results.npz") as results:
        assert_close([*results["outputs"]], g.run(litert(g.content())) * 2)
        assert [*results["taken"]] == [2, 0]
        assert [*results["chosen"]] == [expected, "neon"]  # the second is on an Exynos 9810
    assert "W/depute: my_net_1 takes nothing: it was exported from another model" in done.stderr


def pasted(usage):
    """The Kotlin that the command printed, as two functions."""
    imports = [line for line in usage if line.startswith("import ")]
    parts = "\n".join(line for line in usage if line not in imports).split("\n\n")
    heads = "pastedDelegate(options: Options)", "pastedModel()"
    functions = (f"fun {head} {{\n{body}\n}}" for head, body in zip(heads, parts[2:], strict=True))
    return "\n".join([*imports, *functions])


class App:
    """`App.kt` and two exported modules, on a desktop's JVM."""

    def __init__(self, folder, *modules):
        self.folder, architecture = folder, platform.machine()
        self._system = system_libraries(folder, architecture)
        self._libraries = os.pathsep.join(str(libraries(m, architecture)) for m in modules)
        for module in modules:
            for number, value in enumerate(module.graph.feeds.values()):
                value.tofile(folder / f"{module.model.stem}{number}")
        (folder / "Pasted.kt").write_text(pasted(modules[0].result["usage"]))
        sources = HERE / "App.kt", "Pasted.kt", *(m.folder / "src/main/kotlin" for m in modules)
        self._call("javac", "--release", "8", "-d", "litert", STAND_INS / "Delegate.java")
        self._call("kotlinc", "-cp", "litert", "-include-runtime", "-d", "app.jar", *sources)

    def run(self, main, classes, has_libraries=True):
        """Returns what it saw. The JVM prints its complaints about JNI in other lines."""
        path = f"-Djava.library.path={self._libraries * has_libraries}"
        lines = self._call("java", "-Xcheck:jni", path, "-cp", os.pathsep.join(classes), main)
        assert "WARNING" not in lines
        return dict(line.split(": ", 1) for line in lines.splitlines())

    def _call(self, *command):
        environment = {**os.environ, "LD_LIBRARY_PATH": str(self._system)}
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout.decode()


def like(arrays, seen):
    """Reads buffers that the app printed."""
    pairs = zip(arrays, seen.split(), strict=True)
    return [np.frombuffer(bytes.fromhex(text), x.dtype).reshape(x.shape) for x, text in pairs]


def test_an_app_in_kotlin_calls_two_libraries_through_jni(net, tmp_path):
    """One test, since the compiler is slow."""
    if sys.platform != "linux" or not (shutil.which("kotlinc") and shutil.which("javac")):
        pytest.skip("it needs Linux, a JDK and Debian's kotlin")
    stream = export(tmp_path, streaming(), "android", "object")
    app = App(tmp_path, net, stream)
    seen = app.run("WithoutLiteRT", ["app.jar"])

    peer = litert(net.graph.content())
    wanted, details = net.graph.run(peer), peer.get_input_details()[0]
    assert_close(like(wanted, seen.pop("layers")), wanted)
    scale, zero_point = details["quantization"]
    assert np.float32(seen.pop("scale")) == scale
    assert re.match("sse|avx|neon", seen.pop("instruction set"))
    peer = litert(stream.graph.content())
    first, second = stream.graph.run(peer), stream.graph.run(peer)
    assert not np.allclose(first[0], second[0])
    for key, wanted in {"first": first, "second": second, "after reset": first}.items():
        assert_close(like(wanted, seen.pop(key)), wanted, key)
    bad, closed = "IllegalArgumentException, ", "IllegalStateException, the model is closed"
    assert seen == {
        "tensor": f"image image INT8 [1, 12, 12, 16] 2304 {zero_point}",
        "odd name": (ODD_NAME * 2).encode().hex(),
        "positions": "[2304, 0]",
        "too few": bad + "the model has 2 inputs, not 1",
        "too many": bad + "the model has 2 outputs, not 4",
        "on the heap": bad + "t1 needs a direct buffer",
        "too small": bad + "t1 needs 4 bytes, not 3",
        "too large": bad + "t1 needs 4 bytes, not 12",
        "big-endian": bad + "t1 needs a buffer in ByteOrder.nativeOrder()",
        "read-only": bad + "t6 needs a buffer that can be written",
        "out of range": bad + "node 1 (GATHER): an index is out of bounds",
        "overlap": bad + "an output overlaps an input or another output",
        **dict.fromkeys(("closed meanwhile", "reset when closed", "asked when closed"), closed),
        "closed again": "true",
    }

    closed = "IllegalStateException, the delegate is closed"
    assert app.run("WithLiteRT", ["app.jar", "litert"]) == {
        "added by the pasted line": "1",
        "taken": "0",
        **dict.fromkeys(("pasted lines", "has a handle", "closed twice"), "true"),
        **dict.fromkeys(("handle when closed", "asked when closed"), closed),
    }
    assert app.run("WithLiteRT", ["app.jar", "litert"], has_libraries=False) == {
        "added by the pasted line": "0",
        "pasted lines": "IllegalStateException, Required value was null.",
    }
