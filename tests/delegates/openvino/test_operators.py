"""`openvino` on the CPU against `reference`: what it takes, and what it has to refuse."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import depute
from depute.delegates import OpenVino
from depute.delegates.openvino import bridge
from depute.delegates.openvino.operators import FLOAT_ONLY, TAKEN
from tests.support.cases import CASES, instances
from tests.support.conformance import refusal, until_taken
from tests.support.delegates import Picky, random_graph
from tests.support.graphs import Graph, assert_close, grid, owners
from tests.support.peer import published

EIGHT_BIT = "INT8", "UINT8", "INT8/INT4", "INT8/INT2"
# The operators of which only some random instances are taken, and why the others are not.
PARTLY = {
    "BATCH_MATMUL": "constant quantized matrices",
    "CONCATENATION": "differ in scale",
    "GATHER": "computed at run time",
    "PRELU": "along axis 1",
    "QUANTIZE": "16-bit",
    "RESIZE_BILINEAR": "ten bits",
    "RESIZE_NEAREST_NEIGHBOR": "other pixels",
    "REVERSE_V2": "cannot read it",
    "STRIDED_SLICE": "adds and drops axes",
    "TRANSPOSE_CONV": "fused activation",
}


def on_cpu(g, *outputs, **arguments):
    return g.open(*outputs, delegates=[OpenVino("CPU"), "reference"], strict=True, **arguments)


def operators():
    for op in sorted(TAKEN & {op for op, _ in CASES}):
        yield pytest.param(op, marks=[] if op in ("CONV_2D", "ADD") else [pytest.mark.slow])


def attempt(op, type, _, g):
    it = on_cpu(g)
    if reason := refusal(it, "openvino"):
        assert PARTLY[op] in reason
        return False
    assert_close(g.run(it), g.expected(), (type, str(g)))
    return True


@pytest.mark.parametrize("op", [*operators()])
def test_operator(op, request):
    count = request.config.getoption("--effort")
    for type in (type for other, type in CASES if other == op):
        is_real = type in ("FLOAT32", "FLOAT16", "BOOL", "FLOAT32/computed")
        is_taken = is_real or (op not in FLOAT_ONLY and type in EIGHT_BIT)
        if is_taken and op != "GATHER":  # whose random indices are all computed
            until_taken(op, type, count, 0, partial(attempt, op, type))
            continue
        for g in instances(op, type, count):
            assert not g.feeds or refusal(on_cpu(g), "openvino"), (type, str(g))


def test_other_operators_never_reach_it(monkeypatch):
    monkeypatch.setattr(bridge, "export", None)
    for op, type in {op: type for op, type in reversed(CASES) if op not in TAKEN}.items():
        (g,) = instances(op, type, 1)
        assert OpenVino("CPU").refusal(g.nodes[0]).startswith(f"{op}: ")


@pytest.mark.parametrize("seed", range(2))
def test_graphs_whose_outputs_are_read_too(seed):
    g, outputs = random_graph(seed)
    others = [Picky({3, 8})][:seed]
    it = g.open(*outputs, delegates=[*others, OpenVino("CPU")], strict=True, num_threads=1 + seed)
    assert_close(g.runs(it), g.expected(*outputs) * 2)
    assert owners(it).count("openvino") == len(g.nodes) - 2 * seed


@pytest.mark.slow
@pytest.mark.parametrize("type", ["INT8", "UINT8"])
def test_quantized_graphs(type, request):
    for seed in range(6 * request.config.getoption("--effort")):
        g, outputs = random_graph(seed, type)
        assert_close(g.run(it := on_cpu(g, *outputs)), g.expected(*outputs), seed, steps=5)
        assert set(owners(it)) == {"openvino"}


def test_a_transpose_before_a_pointwise_convolution():
    g = Graph("INT8")
    x = g.add("TRANSPOSE", x := g.input([1, 6, 6, 8]), g.constant([0, 2, 1, 3]), like=x)
    g.add("CONV_2D", x, *g.parameters(x, [8, 1, 1, 8]), padding="SAME", stride_h=1, stride_w=1)
    assert_close(g.run(it := on_cpu(g)), g.expected())
    assert owners(it) == ["openvino"] * 2
    # Other devices get the weights as they are, and so are not given the transpose.
    elsewhere = OpenVino("CPU")
    elsewhere._session.best.is_cpu = False
    assert_close(g.run(it := g.open(delegates=[elsewhere, "reference"])), g.expected())
    assert owners(it) == ["reference", "openvino"]


def test_the_instances_that_random_cases_seldom_have():
    g = Graph()
    x, q = g.input([1, 3, 4, 5]), g.input([1, 3, 4, 5], "INT8")
    g.add("GATHER", x, g.constant([3, 0]), axis=2)
    g.add("RESIZE_NEAREST_NEIGHBOR", x, g.constant([9, 8]), half_pixel_centers=True)
    g.add("RESIZE_BILINEAR", q, g.constant([6, 16]), half_pixel_centers=True, like=q)
    g.add("REVERSE_V2", x, g.constant([1]))
    g.add("PRELU", x, g.random_constant([5]))
    window = dict(padding="SAME", stride_h=2, stride_w=2)
    weights, bias = g.parameters(x, [2, 3, 3, 5])
    g.add("TRANSPOSE_CONV", g.constant([1, 6, 8, 2]), weights, x, bias, **window)
    g.add("RESHAPE", x, new_shape=x.shape), g.add("RESHAPE", x, new_shape=x.shape)
    g.add("RESHAPE", g.input([1]), g.constant(np.int32([])))
    assert_close(g.run(it := on_cpu(g)), g.expected())
    assert set(owners(it)) == {"openvino"}


def square_slopes(g):
    g.add("PRELU", g.input([1, 4, 4, 4]), g.random_constant([4]))


def large_integers(g):
    x = g.feed(np.int64([2**40 + 1]))
    g.add("ADD", x, x, like=x)


def two_grids(g):
    g.add("TRANSPOSE", g.input([3, 4], "INT8"), g.constant([1, 0]), out=dict(type="INT8", reach=9))


def float_with_a_scale(g):
    g.add("TANH", g.feed(np.float32([0.3, 1.2]), grid(1, 0)))


def bias_in_other_units(g):
    x = g.input([2, 8], "INT8")
    weights, bias = g.parameters(x, [4, 8], per_channel=False)
    g.add("FULLY_CONNECTED", x, weights, g.constant(bias.data, grid(1, 0)), out=dict(type="INT8"))


def sixteen_bits(g):
    g.type, window = "INT16", dict(padding="SAME", stride_h=1, stride_w=1)
    x = g.add("SUB", g.input([1, 7, 7, 8]), g.input([1, 7, 7, 8]))
    g.add("CONV_2D", x, *g.parameters(x, [8, 3, 3, 8]), **window)


def new_and_dropped_axes(g):
    operands = (g.constant(each) for each in ([3, 3], [2, 2], [1, 1]))
    g.add("STRIDED_SLICE", g.input([4, 4]), *operands, new_axis_mask=1, shrink_axis_mask=2)


def dynamic_range(g):
    g.variant, x = "INT8", g.input([2, 8])
    g.add("FULLY_CONNECTED", x, *g.parameters(x, [4, 8]))


def activated_transposed(g):
    x, window = g.input([1, 3, 3, 2]), dict(padding="SAME", stride_h=1, stride_w=1)
    operands = g.constant([1, 3, 3, 2]), g.random_constant([2, 1, 1, 2]), x
    g.add("TRANSPOSE_CONV", *operands, fused_activation_function="RELU", **window)


@pytest.mark.parametrize(
    ("build", "fact"),
    [
        (square_slopes, "along axis 1"),
        (large_integers, "INT64"),
        (two_grids, "differ in scale"),
        (float_with_a_scale, "has a scale"),
        (bias_in_other_units, "scale of its bias"),
        (sixteen_bits, "16-bit"),
        (new_and_dropped_axes, "adds and drops axes"),
        (dynamic_range, "dynamic-range"),
        (activated_transposed, "fused activation"),
    ],
)
def test_each_refusal_keeps_off_a_wrong_result(build, fact, monkeypatch):
    build(g := Graph())
    assert fact in on_cpu(g).delegation.nodes[0].refusals["openvino"]
    monkeypatch.setattr(bridge, "why_not", lambda node: None)
    got = g.run(it := on_cpu(g))
    assert set(owners(it)) == {"openvino"}
    with pytest.raises(AssertionError):
        assert_close(got, g.expected())


def test_an_index_out_of_range_is_still_an_error():
    g = Graph()
    g.add("GATHER", g.input([3, 2]), g.constant([3]))
    with pytest.raises(depute.InvokeError):
        g.run(on_cpu(g))


def test_a_node_that_it_cannot_read_spoils_no_other():
    g = Graph()
    g.add("ABS", g.add("REVERSE_V2", g.add("TANH", g.input([2, 3, 4])), g.constant([0, 1, 2])))
    assert_close(g.run(it := on_cpu(g)), g.expected())
    assert owners(it) == ["openvino", "reference", "openvino"]


def test_names_and_open_dimensions_do_not_matter():
    g = Graph()
    a, b = (g.input([1, 3], name="same", shape_signature=(-1, 3)) for _ in range(2))
    g.add("SUB", a, b)
    g.nodes[0] = replace(g.nodes[0], version=99)
    it, x = on_cpu(g), np.ones((4, 3), np.float32)
    assert_close([it(3 * x, x)], [2 * x])
    assert owners(it) == ["openvino"]


@pytest.mark.slow
def test_variables():
    path, rng = published("wake_word_streaming_int8.tflite"), np.random.default_rng(0)
    ours, wanted = (
        depute.Interpreter(path, delegates=each, strict=True)
        for each in (OpenVino("CPU"), "reference")
    )
    (given,) = ours.get_input_details()
    for _ in range(20):
        x = rng.integers(-128, 128, given["shape"], given["dtype"])
        assert_close([ours(x)], [wanted(x)])
    theirs = wanted._context.resources.entries
    state = {k: v for k, v in ours._context.resources.entries.items() if isinstance(v, np.ndarray)}
    assert_close([*state.values()], [theirs[key] for key in state], steps=3)
    assert {n.delegate for n in ours.delegation.nodes if "VARIABLE" in n.op} == {"openvino"}
