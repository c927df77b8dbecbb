"""Results at the edges of MLX's arithmetic."""

import re
from io import StringIO
from itertools import product

import numpy as np
import pytest

import depute
from tests.support.delegates import random_graph
from tests.support.environments import python
from tests.support.gpus import assert_close_in_halves
from tests.support.graphs import Graph, assert_close, assert_identical, grid, owners
from tests.support.metal import metal, mlx, on_metal, opened, refusal

VALID = dict(padding="VALID", stride_h=1, stride_w=1)


@pytest.mark.parametrize("seed", range(4))
def test_float_graphs(seed):
    g, outputs = random_graph(seed)
    wanted = g.expected(*outputs)
    assert_close(on_metal(g, *outputs), wanted, g)
    assert_close_in_halves(on_metal(g, *outputs, delegate=metal("float16")), wanted, g, 0.02)


@pytest.mark.parametrize(("precision", "type"), [("float32", "INT8"), ("float16", "UINT8")])
@pytest.mark.parametrize("seed", range(3))
def test_fusion_keeps_each_rounding_and_clamp(precision, type, seed):
    g, outputs = random_graph(seed, type, size=5)
    apart = g.open(*outputs, delegates=metal(), experimental_preserve_all_tensors=True)
    assert_identical(on_metal(g, *outputs, delegate=metal(precision)), g.run(apart), g)


def cancelling(op, x_shape, w_shape, **options):
    """Sums of about 2 ** 27 that the bias all but cancels, with a step for each unit."""
    g, unit = Graph("INT8"), grid(1, 0)
    x = g.feed(np.full(x_shape, 127, np.int8), grid(1, -128))
    weights = g.rng.integers(100, 128, w_shape, np.int8)
    sums = 255 * weights.reshape(len(weights), -1).sum(1, np.int64)
    wanted = g.rng.integers(-100, 100, len(weights))
    bias = g.constant(np.int32(wanted - sums), unit)
    g.add(op, x, g.constant(weights, unit), bias, out=dict(quantization=unit), **options)
    return g, wanted


@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "options"),
    [
        ("FULLY_CONNECTED", [2, 5001], [6, 5001], {}),
        ("CONV_2D", [1, 3, 4, 601], [6, 3, 3, 601], VALID),
        ("CONV_2D", [1, 3, 3, 1202], [6, 3, 3, 601], VALID),
    ],
    ids=["matrix", "convolution", "groups"],
)
def test_quantized_sums_beyond_24_bits_are_exact(op, x_shape, w_shape, options):
    g, wanted = cancelling(op, x_shape, w_shape, **options)
    assert (on_metal(g)[0] == wanted).all()


def test_a_filter_too_wide_to_be_exact_is_refused():
    g, _ = cancelling("CONV_2D", [1, 30, 30, 1], [2, 30, 30, 1], **VALID)
    assert refusal(g) == "CONV_2D: its sums are too long to be exact in float32"


@pytest.mark.parametrize("axes", [[0, 1], [0]])
def test_a_long_sum(axes):
    g, x = Graph(), np.full((300_001, 3), 0.1, np.float32)
    g.add("MEAN", g.feed(x), g.constant(axes))
    np.testing.assert_allclose(on_metal(g)[0], 0.1, rtol=2e-5)


def test_a_long_softmax():
    g, x = Graph(), np.resize(np.float32([0, -2.3]), (1, 250_000))
    g.add("SOFTMAX", g.feed(x), beta=1.0)
    powers = np.exp(np.float64(x))
    np.testing.assert_allclose(on_metal(g)[0], powers / powers.sum(), rtol=2e-5)


@pytest.mark.parametrize("type", ["INT32", "INT64"])
def test_a_cast_holds_a_float_to_the_integers_range(type):
    g, limits = Graph(), np.iinfo(type.lower())
    x = g.feed(np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, -2.9, 2**31 - 128]))
    g.add("CAST", x, out=dict(type=type))
    assert on_metal(g)[0].tolist() == [0, *[limits.max, limits.min] * 2, -2, 2**31 - 128]


def test_integers_are_divided_toward_zero():
    g = Graph("INT32")
    g.add("DIV", g.feed(np.int32([-(2**31), -7, -6, 7, 2**31 - 1])), g.constant([3]))
    assert on_metal(g)[0].tolist() == [-715827882, -2, -2, 2, 715827882]


def test_what_is_not_finite_is_quantized_as_on_the_cpu():
    g = Graph()
    g.add("QUANTIZE", g.feed(np.float32([np.nan, np.inf, -np.inf])), out=dict(type="INT8"))
    assert_identical(on_metal(g), g.expected())


def test_an_empty_input():
    g = Graph()
    g.add("CONCATENATION", g.input([0, 3]), g.input([2, 3]), axis=0)
    assert_identical(on_metal(g), g.expected())


@pytest.mark.parametrize("op", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_a_pool_far_wider_than_its_image(op):
    g, wide = Graph(), dict(filter_height=2**30, filter_width=9)
    g.add(op, g.input([1, 5, 3, 2]), padding="SAME", stride_h=2, stride_w=2**30, **wide)
    assert_close(on_metal(g), g.expected())


# Indices


def indexed(op, g, index):
    x = g.input([5, 8])
    if op == "SLICE":
        return g.add(op, x, index, g.constant(np.array([1, 2], index.dtype)))
    return g.add(op, x, index)


@pytest.mark.parametrize("op", ["GATHER", "GATHER_ND", "SLICE"])
@pytest.mark.parametrize("bad", [np.int32(5), np.int32(-1), np.int32(2**31 - 1), np.int64(2**32)])
def test_an_index_out_of_range_is_the_callers_fault(op, bad):
    g = Graph()
    indexed(op, g, index := g.feed(np.array([bad, 1], bad.dtype)))
    interpreter = opened(g)
    with pytest.raises(depute.InvokeError, match=rf"node 0 \({op}\): .*out of bounds"):
        g.run(interpreter)
    g.feeds[index][0] = 4
    assert_identical(g.run(interpreter), g.expected())
    assert owners(interpreter) == ["metal"]


@pytest.mark.parametrize("start", [[2**31 - 1, -(2**31)], [-1, 7]])
def test_an_update_moves_to_fit(start):
    g = Graph()
    g.add("DYNAMIC_UPDATE_SLICE", g.input([5, 8]), g.input([2, 3]), g.feed(np.int32(start)))
    assert_identical(on_metal(g), g.expected())


# Float16


def test_inner_tensors_are_halves():
    g = Graph()
    x = g.add("TRANSPOSE", g.feed(np.float32([[1 + 2**-12, 1e9], [3, -1e9]])), g.constant([1, 0]))
    g.add("NEG", x)
    assert on_metal(g, delegate=metal("float16"))[0].tolist() == [[-1, -3], [-65504, 65504]]


def test_sums_are_added_up_in_float32():
    g = Graph()
    x = g.add("ABS", g.feed(np.full((2, 4096), 100, np.float32)))
    g.add("DIV", x, g.add("SUM", x, g.constant([1]), keep_dims=True))
    g.add("FULLY_CONNECTED", x, g.constant(np.full((3, 4096), 2**-7, np.float32)), None)
    shares, totals = on_metal(g, delegate=metal("float16"))
    assert (shares == 1 / 4096).all() and (totals == 3200).all()


@pytest.mark.parametrize(("weight", "wanted"), [(1 + 2**-12, 1), (2**20, 2**20), (2**-30, 2**-30)])
def test_weights_are_halves_if_they_fit(weight, wanted):
    g, one = Graph(), np.ones((1, 1), np.float32)
    g.add("FULLY_CONNECTED", g.feed(one), g.constant(one * np.float32(weight)), None)
    assert on_metal(g, delegate=metal("float16"))[0].item() == wanted


# As on a GPU


@pytest.mark.parametrize(("type", "seed"), [*product(["FLOAT32", "INT8"], range(4))])
def test_no_fused_kernel_outgrows_metals_buffers(type, seed, monkeypatch):
    """Of the 31, three are for the shape and the strides. Nothing is run here."""
    mx, g = mlx(), Graph(type, seed)
    terms = [g.input([8]) for _ in range(64)]
    while len(terms) > 1:
        terms.append(g.add(g.pick("ADD", "MUL"), terms.pop(0), terms.pop(g.pick(0, 0, 0, -1))))
    monkeypatch.setattr("depute.delegates.metal.arithmetic.may_fuse", lambda: True)
    compiled, compile_ = [], mx.compile
    monkeypatch.setattr(mx, "compile", lambda f: compiled.append(compile_(f)) or compiled[-1])
    opened(g, delegate=metal("float16"))
    mx.export_to_dot(dot := StringIO(), *compiled[0]([*map(mx.array, g.feeds.values())])[1])
    kernels = re.findall(r'(\d+) \[label ="Compiled', dot.getvalue())
    buffers = [len(re.findall(rf"-> {k}\b|\b{k} ->", dot.getvalue())) for k in kernels]
    assert 3 < max(buffers) <= 28


def fused_as_on_a_gpu():
    """A factor with more than seven digits has to survive it."""
    g, x = Graph(), np.float32([[1, -3], [5, 2**-20]])
    g.add("RELU", g.add("MUL", g.feed(x), g.constant(np.float32([1 + 2**-23]))))
    tangle, outputs = random_graph(1, "INT8", size=3)
    apart = on_metal(tangle, *outputs)
    pytest.importorskip("depute.delegates.metal.arithmetic").may_fuse = lambda: True
    assert_identical(on_metal(g), g.expected())
    assert_close(on_metal(tangle, *outputs), apart)


@pytest.mark.slow
def test_with_mlx_fusing_the_kernels(monkeypatch, tmp_path):
    """On the CPU that takes g++, and a folder that a process chooses once."""
    mx = mlx()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = python(f"from runpy import run_path; run_path({__file__!r})['fused_as_on_a_gpu']()")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert mx.metal.is_available() or [*tmp_path.rglob("*.so")]
