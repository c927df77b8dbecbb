"""`load_delegate`, on the stand-in in vendor.c. LiteRT itself shows that the stand-in is sound."""

import ctypes
import gc
import pickle
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import depute
from tests.support.environments import call, python
from tests.support.graphs import Graph, assert_close, assert_identical, owners
from tests.support.peer import litert, published

peer = pytest.importorskip("ai_edge_litert.interpreter")
NAME = "libvendor.so"


def build(folder, *flags):
    source = Path(__file__).with_name("vendor.c")
    call("cc", "-shared", "-fPIC", *flags, source, "-o", folder / NAME)
    return str(folder / NAME)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("vendor"))


def count(library, name):
    return ctypes.c_int.in_dll(ctypes.CDLL(library), name).value


def mixed():
    """The vendor takes the first and the last. The first's result is an output, and is read."""
    g = Graph()
    x = g.input([2, 5])
    total = g.add("ADD", x, g.random_constant([2, 5]))
    clipped = g.add("ADD", g.add("TANH", total), x, fused_activation_function="RELU")
    return g, (total, g.add("ADD", clipped, total))


def custom(op="vendor-scale"):
    g = Graph()
    operands = [g.input([4]), *([g.tensor([4], is_variable=True)] * (op == "vendor-accumulate"))]
    g.add("NEG", g.add(op, *operands, out=dict(shape=[4]), custom=struct.pack("<f", 2.5)))
    return g, g.feeds[operands[0]]


@pytest.mark.parametrize("keyword", ["delegates", "experimental_delegates"])
def test_it_takes_what_it_takes_in_litert(library, keyword, capfd):
    (g, outputs), options = mixed(), {"offset": 0.5}
    it = g.open(*outputs, strict=True, **{keyword: [depute.load_delegate(library, options)]})
    theirs = [peer.load_delegate(library, options)]
    wanted = g.run(litert(g.content(*outputs), experimental_delegates=theirs))
    assert_close(g.run(it), wanted)
    assert_close(wanted[:1], [g.expected(*outputs)[0] + np.float32(0.5)])
    assert owners(it) == [NAME, "simd", "simd", NAME]
    assert it.delegation.nodes[1].refusals[NAME] == f"TANH: {NAME} does not take it"
    assert capfd.readouterr() == ("", "")


def test_an_operator_that_only_the_vendor_knows(library):
    g, x = custom()
    it = g.open(delegates=depute.load_delegate(library), strict=True)
    assert_identical(g.run(it), [x * np.float32(-2.5)])
    assert owners(it) == [NAME, "simd"]


def test_its_state_is_the_runtimes(library):
    g, x = custom("vendor-accumulate")
    it = g.open(delegates=depute.load_delegate(library), strict=True)
    assert_close(g.runs(it), [-x, -2 * x])
    assert_close(g.run(pickle.loads(pickle.dumps(it))), [-3 * x])
    it.reset_all_variables()
    assert_close(g.run(it), [-x])


def test_an_operator_that_nobody_knows_is_no_failure_of_the_vendors(library):
    g, _ = custom("somebody-elses")
    with pytest.raises(depute.PrepareError, match=r"somebody-elses.*unknown"):
        g.open(delegates=depute.load_delegate(library), strict=True).allocate_tensors()


def test_a_model_compiled_for_a_coral_reaches_the_vendor(tmp_path):
    """This build claims Coral's operator, but computes nothing of use with it."""
    library = build(tmp_path, '-DSCALE_NAME="edgetpu-custom-op"')
    path = published("mnist_lstm_edgetpu.tflite")
    it = depute.Interpreter(path, None, [depute.load_delegate(library)], strict=True)
    assert owners(it) == [NAME]
    (node,) = depute.model.load(str(path)).subgraphs[0].nodes
    assert count(library, "last_custom_size") == len(node.custom_options) > 100_000


def test_a_node_that_litert_cannot_prepare_spoils_no_other(library):
    g = Graph()
    g.add("ADD", g.input([3]), g.input([3]))
    g.add("SQUARE", g.input([3], "INT32"), out=dict(type="INT32"))
    g.nodes[1] = replace(g.nodes[1], version=99)
    it = g.open(delegates=depute.load_delegate(library), strict=True)
    assert_close(g.run(it), g.expected())
    assert owners(it) == [NAME, "simd"]
    assert "version '99'" in it.delegation.nodes[1].refusals[NAME]


@pytest.mark.parametrize("stage", ["claim", "prepare", "invoke"])
def test_an_error_falls_back(library, stage):
    (g, outputs), options = mixed(), {"fail": stage, "offset": 9}
    it = g.open(*outputs, delegates=depute.load_delegate(library, options))
    with pytest.warns(depute.DelegateWarning, match=f"the board fell over in {stage}") as caught:
        assert_close(g.runs(it), g.expected(*outputs) * 2)
    assert len(caught) == 1 and set(owners(it)) == {"simd"}
    with pytest.raises(depute.DelegateError, match=stage):
        g.run(g.open(delegates=depute.load_delegate(library, options), strict=True))


def test_a_library_that_declines_raises_what_litert_does(library):
    with pytest.raises(ValueError, match="no board is plugged in") as theirs:
        peer.load_delegate(library, {"fail": "create"})
    with pytest.raises(ValueError) as ours:
        depute.load_delegate(library, {"fail": "create"})
    assert str(ours.value) == str(theirs.value)


@pytest.mark.parametrize("kind", [OSError, ValueError])
def test_a_file_that_is_no_delegate(tmp_path, kind):
    other = build(tmp_path, "-Dtflite_plugin_create_delegate=something_else")
    for path, cause in (tmp_path / "gone.so", "No such file"), (other, "undefined symbol"):
        with pytest.raises(kind, match=f"Failed to load delegate from {path}\n.*{cause}"):
            depute.load_delegate(path)


def test_a_whole_model_is_compiled_once(library):
    g, before = Graph(), count(library, "kernels_made")
    g.add("ADD", g.input([3]), g.input([3]))
    assert_close(g.run(g.open(delegates=depute.load_delegate(library))), g.expected())
    assert count(library, "kernels_made") == before + 1
    g.run(g.open(delegates=depute.load_delegate(library), num_threads=3))
    assert count(library, "last_threads") == 3


def test_it_is_shared_and_then_freed(library):
    gc.collect()
    (g, outputs), delegate = mixed(), depute.load_delegate(library)
    first, second = (g.open(*outputs, delegates=delegate, strict=True) for _ in range(2))
    wanted = g.run(first)
    first.close()
    assert_identical(g.run(second), wanted)
    assert (count(library, "live_delegates"), count(library, "live_kernels")) == (1, 2)
    second.cycle = second
    del first, second, delegate
    gc.collect(), gc.collect()
    assert (count(library, "live_delegates"), count(library, "live_kernels")) == (0, 0)


@pytest.mark.slow
def test_under_the_shim_through_a_fork_and_to_the_end(library):
    done = python(f"""
import os, sys, warnings, depute; depute.shim.install()
from tflite_runtime.interpreter import Interpreter, load_delegate
from tests.support.graphs import Graph, owners
g = Graph(); g.add("ADD", g.input([3]), g.input([3]))
it = Interpreter(None, g.content(), [load_delegate({library!r})])
g.run(it); warnings.simplefilter("ignore")
if not os.fork():
    g.run(it); print(it.delegation.nodes[0].refusals); sys.exit()
print(os.wait()[1], *owners(it))
""")
    child, parent = done.stdout.splitlines()
    assert "survive a fork" in child
    assert (parent, done.stderr, done.returncode) == (f"0 {NAME}", "", 0)
