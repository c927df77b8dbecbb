"""The interpreters that `freeze.py` pickles. Between them they have all that a pickle can hold.

Each was run once and then given new inputs. What LiteRT computes for those two runs is stored
beside it, so the tests do not depend on these graphs staying as they are.
"""

from dataclasses import replace
from functools import partial
from importlib.metadata import entry_points

import numpy as np

import depute
from depute.delegates import CoreML, Gpu, Metal, Nnapi, OpenVino, Reference, Simd, Xnnpack
from tests.support.cases import instances
from tests.support.environments import call
from tests.support.graphs import Graph
from tests.support.peer import ROOT

RESOURCE = dict(type="RESOURCE")
VENDOR = "./libvendor.so"  # relative, so that a pickle holds no path of the machine that made it
WGSL = {"Atan": "fn element(i: i32) -> f32 { return atan(input0(i)); }"}

# Each delegate's class, with a value other than the default for each setting.
INSTANCES = {
    "reference": Reference,
    "simd": partial(Simd, flush_to_zero=True),
    "gpu": partial(Gpu, True, "sustained_speed", "vulkan", "llvmpipe", custom_ops=WGSL),
    "metal": partial(Metal, "float16", custom_ops={"Abs": abs}),
    "coreml": partial(CoreML, "cpu", "float32"),
    "nnapi": partial(Nnapi, "stand-in-npu", True, "low_power"),
    "openvino": partial(OpenVino, "CPU", True),
    "xnnpack": Xnnpack,
    "vendor": partial(depute.load_delegate, VENDOR, {"offset": 0.5}),
}


def factories():
    """What makes a delegate when called, which `delegates=` takes as it is."""
    named = {entry.name: entry.load() for entry in entry_points(group="depute.delegates")}
    return {"vendor": INSTANCES["vendor"], **named}


def build_vendor(folder):
    source = ROOT / "tests/delegates/litert/vendor.c"
    call("cc", "-shared", "-fPIC", source, "-o", folder / VENDOR)


def plain(array):
    """As JSON holds it."""
    array = np.asarray(array)
    return (np.char.decode(array.astype("S")) if array.dtype.kind in "OS" else array).tolist()


def addition():
    g = Graph()
    g.add("ADD", g.input([3]), g.constant(np.float32([1, 2, 3])))
    return g


def layers():
    g = Graph()
    g.add("NEG", g.add("TANH", g.input([1, 3])))
    return g


def quantized():
    g = Graph("INT8")
    x = g.input([1, 8])
    g.add("FULLY_CONNECTED", x, *g.parameters(x, [4, 8], per_channel=False))
    return g


def lstm(type):
    (g,) = instances("UNIDIRECTIONAL_SEQUENCE_LSTM", type, 1)
    return g


def variable(combine):
    """Its initialiser must not run again after loading."""
    g, setup = Graph(stale=True), Graph(stale=True)
    handle = setup.add("VAR_HANDLE", out=RESOURCE, shared_name="total")
    setup.add("ASSIGN_VARIABLE", handle, setup.constant(np.float32([1, 2])), count=0)
    g.add("CALL_ONCE", count=0, init_subgraph_index=g.callee(setup))
    handle = g.add("VAR_HANDLE", out=RESOURCE, shared_name="total")
    total = g.add(combine, g.add("READ_VARIABLE", handle), g.input([2]))
    g.add("ASSIGN_VARIABLE", handle, total, count=0)
    g.add("NEG", total)
    return g


def table():
    """A table is filled once, so it keeps the first run's numbers."""
    g = Graph(stale=True)
    keys = g.constant(np.array([b"cat", b"dog"], object))
    numbers = g.input([2], "INT64", low=0, high=1000)
    handle = g.add("HASHTABLE", out=RESOURCE, key_dtype="STRING", value_dtype="INT64")
    g.add("HASHTABLE_IMPORT", handle, keys, numbers, count=0)
    wanted = g.constant(np.array([b"dog", b"owl", b"cat"], object))
    g.add("HASHTABLE_FIND", handle, wanted, g.constant(np.int64([-1])), like=numbers)
    return g


def random_stream():
    g = Graph()
    g.add("ADD", g.add("RANDOM_UNIFORM", g.constant([6]), seed=7, seed2=11), g.input([6]))
    return g


def strings():
    g = Graph("STRING")
    g.add("GATHER", g.input([4], high=2.9, low=1), g.constant([3, 0, 1]))
    return g


def two_signatures():
    """The second, "other", has a subgraph of its own."""
    g, other = layers(), Graph()
    result = other.add("ABS", x := other.input([1, 3]))
    g.callee(other)
    model = g.model(signature="main")
    (main,) = model.signatures
    ends = dict(inputs={"x": x.index}, outputs={"y": result.index})
    return replace(model, signatures=(main, replace(main, key="other", subgraph=1, **ends)))


def two_outputs():
    g = Graph()
    x = g.input([2])
    g.add("ABS", x, out=dict(name="size"))
    g.add("NEG", x, out=dict(name="opposite"))
    return g


MODELS = {
    "layers": layers,
    "quantized": quantized,
    "lstm": partial(lstm, "FLOAT32"),
    "lstm-int8": partial(lstm, "INT8"),
    "variable": partial(variable, "ADD"),
    "growing-variable": partial(variable, "CONCATENATION"),
    "table": table,
    "random": random_stream,
    "strings": strings,
}
