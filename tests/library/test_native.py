"""The C that goes into every library, and the files that the toolchain makes of it."""

import shutil
import sys
from pathlib import Path

import pytest

from depute.delegates.simd import isa
from depute.library import toolchain
from depute.library.platforms import PLATFORMS
from tests.support import libraries
from tests.support.environments import call
from tests.support.graphs import Graph
from tests.support.instruction_sets import share_everything
from tests.support.libraries import written

lief = pytest.importorskip("lief")
pytestmark = pytest.mark.slow

STANDALONE = "create destroy error instruction_set reset run"
DELEGATE = "delegate_create delegate_destroy delegate_nodes_taken"
INTERFACE = {f"net_{name}" for name in f"{STANDALONE} {DELEGATE}".split()}
PLUGIN = {"tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate"}


def layers(type):
    """Between them they take each way through the packer."""
    g = Graph(type)
    x, window = g.input([1, 20, 20, 3]), dict(stride_w=1, stride_h=1)
    for shape in ([49, 3, 3, 3], [40, 3, 3, 49], [13, 1, 1, 40]):
        x = g.add("CONV_2D", x, *g.parameters(x, shape), **window)
    x = g.add(
        "DEPTHWISE_CONV_2D", x, *g.parameters(x, [1, 3, 3, 13], 3), depth_multiplier=1, **window
    )
    g.add("FULLY_CONNECTED", x, *g.parameters(x, [7, x.size]))
    return g


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux's gcc")
@pytest.mark.parametrize("type", ["FLOAT32", "INT8"])
def test_under_the_sanitizers_with_too_little_memory(type, tmp_path, monkeypatch):
    share_everything(monkeypatch)
    g = layers(type)
    sources, program = written(tmp_path, g.content()), tmp_path / "program"
    flags = "-O1 -g -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
    inputs = sources / "library.c", Path(__file__).with_name("scarcity.c")
    wraps = "-Wl,--wrap=calloc,--wrap=malloc,--wrap=pthread_create"
    call("gcc", *flags.split(), "-DSHARED=1", f"-Wa,-I{sources}", *inputs, wraps, "-o", program)
    printed = call(program, g.tensors[0].nbytes, g.tensors[-1].nbytes)
    # It does without its two other threads, and the memory that they share.
    assert printed.splitlines() == ["0 allocations in a run", "it does without 3 of many"]


@pytest.mark.parametrize("platform", PLATFORMS.values(), ids=PLATFORMS)
def test_it_exports_its_interface_and_has_no_global_state(platform, tmp_path, monkeypatch):
    libraries.only(monkeypatch, isa.ALL[platform.architecture][-1])
    (g := Graph()).add("TANH", g.input([9]))
    sources = written(tmp_path, g.content(), platform=platform)
    shared = lief.parse(toolchain.shared(sources, platform, "net")[0])
    exported = {each.name.lstrip("_") for each in shared.exported_functions}
    assert exported - {"mh_dylib_header", "dso_handle"} == INTERFACE | PLUGIN
    machine = shared.abstract.header.architecture.name
    assert machine == {"aarch64": "ARM64", "x86_64": "X86_64"}[platform.architecture]
    if platform.system in ("linux", "android"):
        member = lief.parse(toolchain.compiled(sources, platform, "library.c"))
        assert {s.name for s in member.symbols if s.exported} == INTERFACE
        writable = {
            s.name for s in member.sections if s.size and s.has(lief.ELF.Section.FLAGS.WRITE)
        }
        assert writable <= {".data.rel.ro"}  # constant once it is loaded
