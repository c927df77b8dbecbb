"""`xnnpack` against `reference`, and against XNNPACK in LiteRT on the very same file."""

import os
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import depute
from depute.delegates import Xnnpack
from depute.delegates.litert import library
from tests.support.cases import CASES, instances
from tests.support.cases.layers import blockwise
from tests.support.conformance import until_taken
from tests.support.delegates import Picky, line, random_graph
from tests.support.environments import python
from tests.support.graphs import Graph, assert_close, assert_identical, grid, owners
from tests.support.peer import litert, published

pytest.importorskip("ai_edge_litert")

# What XNNPACK is known to take some instances of. It may take more.
_IN_FLOAT = """DIV SQUARED_DIFFERENCE MAXIMUM MINIMUM PRELU EXP ELU SIN COS FLOOR CEIL ROUND ABS NEG
SQUARE RELU RELU6 RELU_N1_TO_1 HARD_SWISH LOG SQRT RSQRT GELU AVERAGE_POOL_2D SOFTMAX BATCH_MATMUL
Convolution2DTransposeBias CONCATENATION"""
_IN_BYTES_TOO = """ADD SUB MUL LEAKY_RELU LOGISTIC TANH QUANTIZE DEQUANTIZE MAX_POOL_2D MEAN SUM
REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED
RESHAPE TRANSPOSE DEPTH_TO_SPACE SPACE_TO_DEPTH SLICE SPLIT PAD"""
_LAYERS = "CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"
TAKEN = {
    *((op, "FLOAT32") for op in _IN_FLOAT.split()),
    *((op, type) for op in _IN_BYTES_TOO.split() for type in ("FLOAT32", "INT8", "UINT8")),
    *((op, type) for op in _LAYERS for type in ("FLOAT32/INT8", "FLOAT32/INT4", "INT8/INT4")),
    *((op, type) for op in ["FULLY_CONNECTED"] for type in ("FLOAT32/INT2", "INT8/INT2")),
    *[("DEPTHWISE_CONV_2D", "INT8/INT4"), ("BATCH_MATMUL", "FLOAT32/INT8")],
    ("CONCATENATION", "INT8"),
}


def on_xnnpack(g, *outputs, **arguments):
    return g.open(*outputs, delegates=[Xnnpack(), "reference"], strict=True, **arguments)


def in_litert(g):
    """The results, if XNNPACK takes the file's one node. It is given the true shapes first."""
    (node,) = g.nodes
    for tensor, value in zip(node.outputs, g.expected(), strict=True):
        g.tensors[tensor.index] = replace(tensor, shape=value.shape)
    g.nodes = [replace(node, outputs=tuple(g.tensors[t.index] for t in node.outputs))]
    try:
        peer = litert(g.content(), "AUTO")
        peer.allocate_tensors()
    except (RuntimeError, ValueError):
        return None
    return g.runs(peer) if peer._get_ops_details()[-1]["op_name"] == "DELEGATE" else None


def cases():
    for op in dict.fromkeys(op for op, _ in CASES):
        is_quick = op in ("CONV_2D", "ADD", "RESHAPE", "SPLIT")
        yield pytest.param(op, marks=[] if is_quick else [pytest.mark.slow])


def attempt(op, type, _, g):
    """Whether a refusal is right is for XNNPACK in LiteRT to say."""
    it = on_xnnpack(g)
    is_taken = owners(it) == ["xnnpack"]
    if is_taken:
        # It has its own way to quantize a dynamic-range layer's inputs, and to resize.
        got, wanted = g.runs(it), g.runs(g.open(delegates="reference"))
        if type.startswith("FLOAT32/INT"):
            np.testing.assert_allclose(got, wanted, atol=0.08, err_msg=str(g))
        else:
            assert_close(got, wanted, g, steps=1 + (op == "RESIZE_BILINEAR"))
    # Narrow weights are widened and a shape of [-1] is resolved, which it may then take.
    is_flattening = op == "RESHAPE" and len(it.get_output_details()[0]["shape"]) == 1
    if owners(it) and not type.endswith(("INT4", "INT2")) and not is_flattening:
        theirs = in_litert(g)
        assert is_taken == (theirs is not None), (type, str(g))
        if is_taken:
            assert_identical(g.runs(it), theirs, g)
    return is_taken


@pytest.mark.parametrize("op", [*cases()])
def test_operator(op, request):
    count = 2 * request.config.getoption("--effort")
    for type in (type for other, type in CASES if other == op):
        if (op, type) in TAKEN:
            until_taken(op, type, count, 0, partial(attempt, op, type))
        else:
            for g in instances(op, type, count):
                attempt(op, type, 0, g)


@pytest.mark.parametrize("seed", range(4))
def test_graphs_whose_outputs_are_read_too(seed):
    g, outputs = random_graph(seed)
    it = on_xnnpack(g, *outputs, num_threads=1 + seed % 2)
    assert_close(g.run(it), g.expected(*outputs))
    assert set(owners(it)) == {"xnnpack"}
    it = g.open(*outputs, delegates=[Picky({3, 8}), Xnnpack()], strict=True)
    assert_close(g.run(it), g.expected(*outputs))
    assert owners(it).count("xnnpack") == len(g.nodes) - 2


def test_what_would_run_on_builtin_kernels_is_refused():
    g = Graph()
    x = g.add("CUMSUM", g.add("TANH", g.input([2, 5])), g.constant(1))
    g.add("ABS", x)
    g.nodes.append(replace(g.nodes[0], outputs=(g.tensor([2, 5]),), index=3, version=99))
    it = on_xnnpack(g)
    assert_close(g.run(it), g.expected())
    assert owners(it) == ["xnnpack", "reference", "xnnpack", "reference"]
    reasons = [node.refusals.get("xnnpack") for node in it.delegation.nodes]
    assert reasons[1] == "CUMSUM: XNNPACK does not take it" and "version '99'" in reasons[3]


def test_weights_in_blocks_stay_in_blocks():
    g = Graph(stale=True)
    g.add("FULLY_CONNECTED", g.input([3, (w := blockwise(g, 8)).shape[1]]), w, None)
    assert_identical(g.runs(it := on_xnnpack(g)), in_litert(g))
    assert owners(it) == ["xnnpack"]


@pytest.mark.parametrize(("scale", "zero"), [(np.nan, 0), (-1, 0), (1, 300)])
def test_litert_is_not_shown_a_senseless_grid(scale, zero):
    x, y = (depute.Tensor(i, "", (4,), "INT8", grid(scale, zero)) for i in range(2))
    assert Xnnpack().refusal(depute.Node(0, 0, "TANH", (x,), (y,))).startswith("TANH: a ")


@pytest.mark.parametrize(
    ("op", "type", "options", "fact"),
    [
        ("SPLIT", "FLOAT32", dict(num_splits=9), "num_splits is 9"),
        ("CONCATENATION", "FLOAT32", dict(fused_activation_function="RELU"), "activation"),
        ("RESIZE_BILINEAR", "FLOAT32", dict(align_corners=True, half_pixel_centers=True), "both"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "INT8", {}, "computed at run time"),
    ],
)
def test_what_it_would_misread_or_crash_on(op, type, options, fact):
    (g,) = instances(op, type, 1)
    (node,) = g.nodes
    g.nodes = [replace(node, options={**node.options, **options})]
    if not options:
        weights = node.inputs[1]
        g.nodes = [
            replace(
                node,
                inputs=(
                    node.inputs[0],
                    g.feed(weights.data, weights.quantization),
                    *node.inputs[2:],
                ),
            )
        ]
    assert_close(g.run(it := on_xnnpack(g)), g.expected())
    assert fact in it.delegation.nodes[0].refusals["xnnpack"]


@pytest.mark.parametrize(
    ("op", "given", "result"),
    [("ADD", 1e9, 1), ("SUB", 1, 1e-7), ("SQUARED_DIFFERENCE", 99, 1), ("SOFTMAX", 1e-9, 2**-8)],
)
def test_scales_on_which_litert_would_abort(op, given, result):
    x, y = (depute.Tensor(0, "", (4,), "INT8", grid(scale, -128)) for scale in (given, result))
    node = depute.Node(0, 0, op, (x,) if op == "SOFTMAX" else (x, x), (y,))
    assert "scale" in Xnnpack().refusal(node).partition(": its input")[2]


def test_a_resize_and_a_pickle():
    it = on_xnnpack(line(2))
    for x in np.float32([[1, 2]]), np.float32([[3], [4], [5]]):
        assert_close([it(x), pickle.loads(pickle.dumps(it))(x)], [np.tanh(np.tanh(x))] * 2)
        assert owners(it) == ["xnnpack"] * 2


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("wake_word_streaming_int8", {"QUANTIZE", "SPLIT_V"}),
        ("mnist_lstm_f32", {"UNIDIRECTIONAL_SEQUENCE_LSTM"}),
    ],
)
def test_state(name, left):
    content = published(f"{name}.tflite").read_bytes()
    ours = depute.Interpreter(None, content, ["xnnpack", "reference"], strict=True)
    theirs, rng = litert(content, "AUTO"), np.random.default_rng(0)
    theirs.allocate_tensors()
    (given,), (result,) = theirs.get_input_details(), theirs.get_output_details()
    for _ in range(30):
        x = (rng.random(given["shape"]) * (127 if "int8" in name else 1)).astype(given["dtype"])
        theirs.set_tensor(given["index"], x)
        theirs.invoke()
        assert_close([ours(x)], [theirs.get_tensor(result["index"])])
    assert {node.op for node in ours.delegation.nodes if node.delegate != "xnnpack"} == left


def test_threads_silence_the_shim_and_a_fork():
    done = python("""
import os, signal, sys, warnings, depute; depute.shim.install()
warnings.filterwarnings("ignore", "ai-edge-litert support for Python")
import ai_edge_litert.interpreter as redirected
from tests.support.delegates import line
from tests.support.graphs import assert_close, owners
g, threads = line(2), lambda: len(os.listdir("/proc/self/task"))
wanted = g.expected(); before = threads()
it = redirected.Interpreter(None, g.content(), ["xnnpack"], 3)
assert_close(g.run(it), wanted)
print(*owners(it), threads() - before, flush=True); warnings.simplefilter("ignore")
if not os.fork():
    signal.alarm(60)
    for each in it, g.open(delegates="xnnpack", num_threads=2):
        assert_close(g.run(each), wanted); print(*owners(each))
    sys.exit()
status = os.wait()[1]; it.close()
print(status, threads() - before)
""")
    assert done.stderr == ""
    assert done.stdout.splitlines() == ["xnnpack xnnpack 2", "simd simd", "xnnpack xnnpack", "0 0"]


def test_only_the_greeting_is_held_back(capfd):
    with library._without_line(b"hello"):
        os.write(2, b"one\nhello\ntwo\n")
    assert capfd.readouterr().err == "one\ntwo\n"


@pytest.mark.slow
@pytest.mark.parametrize("start", ["pass", "depute.shim.install()"])
def test_without_litert(start):
    done = python(f"""
import sys, depute
from importlib.machinery import PathFinder
class Hidden:
    def find_spec(self, name, *rest):
        return None if name == "ai_edge_litert" else PathFinder.find_spec(name, *rest)
sys.meta_path.remove(PathFinder)
sys.meta_path.append(Hidden()); {start}
for attempt in lambda: depute.delegates.Xnnpack().device, lambda: depute.load_delegate("x.so"):
    try: attempt()
    except (ImportError, ValueError) as error: print(error)
""")
    assert done.stdout.count('pip install "ai-edge-litert>=2.4"') == 2, done.stderr
