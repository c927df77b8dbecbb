"""Integer arithmetic that small random cases seldom reach: rare roundings and very deep sums."""

import numpy as np
import pytest

from tests.ops.test_against_litert import BEYOND, INEXACT, peer
from tests.support import gpus
from tests.support.cases import CASES, elementwise, instances, reductions
from tests.support.conformance import refusal
from tests.support.graphs import Graph, assert_close, assert_identical, grid, on_simd, owners
from tests.support.metal import metal

RESCALING = """ADD SUB MUL SQUARED_DIFFERENCE PRELU RELU RELU6 LEAKY_RELU ABS HARD_SWISH EXP LOG
SQRT RSQRT ELU GELU LOGISTIC TANH QUANTIZE SOFTMAX LOG_SOFTMAX L2_NORMALIZATION MEAN SUM""".split()
WINDOW = dict(padding="VALID", stride_h=1, stride_w=1)


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def check(g, op):
    """`reference` gives LiteRT's very integers, and `simd` is within a step of them."""
    wanted = peer(g, op)[:1]
    assert_identical(g.expected(), wanted, g)
    assert_close(on_simd(g), wanted, g)


@pytest.mark.parametrize(
    ("op", "type"),
    [
        pytest.param(op, type, marks=[pytest.mark.slow] * (type != "INT16"))
        for op, type in CASES
        if op in RESCALING and type in ("INT8", "UINT8", "INT16") and (op, type) not in BEYOND
    ],
)
def test_many_values(op, type, monkeypatch, request):
    """A factor that is off in its last bits moves one result in thousands."""
    for family in (elementwise, reductions):
        monkeypatch.setattr(family, "shape", lambda g, *_, **__: [256, g.number(2, 160)])
    monkeypatch.setattr(elementwise, "broadcastable", lambda _, full: full)
    for g in instances(op, type, 3 * request.config.getoption("--effort")):
        assert_close(g.expected(), peer(g, op)[:1], g, steps=(op, type) in INEXACT)


def everything(g, scale, zero_point=0):
    limits = np.iinfo(g.type.lower())
    values = np.arange(limits.min, limits.max + 1).astype(limits.dtype)
    return g.feed(values, grid(scale, zero_point))


@pytest.mark.parametrize("scale", [2**-12, 3.1e-4, *slow(2**-11, 2**-15, 1e-6, 0.01)])
@pytest.mark.parametrize("op", ["LOGISTIC", "TANH"])
def test_every_16_bit_input(op, scale):
    g = Graph("INT16")
    g.add(op, everything(g, scale), out=dict(quantization=grid(2**-15, 0)))
    check(g, op)


@pytest.mark.parametrize("type", ["INT8", "INT16"])
def test_the_log_of_a_negative_number_is_the_lowest_value(type):
    g = Graph(type)
    g.add("LOG", everything(g, 0.01))
    check(g, "LOG")


@pytest.mark.parametrize(
    ("length", "scale"), [(1, 1e-4), (2, 1e-4), (12, 6e-4), (37, 1e-6), (1001, 3e-4), (9000, 1e-7)]
)
def test_a_16_bit_softmax_is_litert_s_on_simd_too(length, scale):
    """Its tables are tens of steps from the real function."""
    g = Graph("INT16", length)
    x = g.feed(g.rng.integers(-(2**15), 2**15, [20, length], np.int16), grid(scale, 0))
    g.add("SOFTMAX", x, beta=1.0, out=dict(quantization=grid(2**-15, 0)))
    assert_identical(g.expected() + on_simd(g), peer(g, "SOFTMAX"))


def test_the_many_small_terms_of_a_long_softmax_count():
    """LiteRT's reference kernel rounds each of them to 0."""
    g, values = Graph("INT8"), np.int8([[13, *[-128] * 40_000]])
    out = dict(quantization=grid(1 / 256, -128))
    g.add("SOFTMAX", g.feed(values, grid(0.1, 0)), beta=1.0, out=out)
    peak = round(256 / (1 + 40_000 * np.exp(-14.1))) - 128
    assert g.expected()[0][0, 0] == on_simd(g)[0][0, 0] == peak


@pytest.mark.parametrize("op", ["ADD", "SUB"])
@pytest.mark.parametrize("powers", [(-12, -12), (-12, -13), (-15, -12)])
def test_16_bit_sums_whose_scales_are_powers_of_two(op, powers):
    g = Graph("INT16")
    a, b = (g.input([999], quantization=grid(2.0**power, 0)) for power in powers)
    g.add(op, a, b, out=dict(quantization=grid(2**-12, 0)), pot_scale_int16=True)
    check(g, op)


@pytest.mark.parametrize("type", ["INT8", "INT16"])
def test_quotients(type):
    """LiteRT's shifts overflow where a quotient is far below a step, so none is."""
    g = Graph(type)
    a, b = g.input([9999], low=0.5), g.input([9999], low=0.5)
    for x in (a, b):
        zero = x.quantization.zero_point
        mirrored = (2 * zero - g.feeds[x][::2].astype(int)).clip(np.iinfo(x.dtype).min, None)
        g.feeds[x][::2] = g.rng.permuted(np.stack([mirrored, g.feeds[x][::2]]), axis=0)[0]
    g.add("DIV", a, b)
    check(g, "DIV")


def layer(g, op, x, weights, bias=None, **options):
    """On one row of pixels. `weights` is [channels, depth]."""
    if op == "TRANSPOSE_CONV":
        size = g.constant([*x.shape[:3], weights.shape[0]])
        return g.add(op, size, weights, x, *[bias] * bool(bias), **WINDOW, **options)
    if op == "BATCH_MATMUL":
        return g.add(op, x, weights, adj_y=True, **options)
    return g.add(op, x, weights, bias, **(WINDOW if "CONV" in op else {}), **options)


@pytest.mark.parametrize("op", ["CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"])
@pytest.mark.parametrize("bias_type", ["INT32", "INT64"])
def test_16x8_layers_up_to_their_largest_results(op, bias_type):
    """There the 15 bits that LiteRT keeps of a scale make a whole step."""
    g = Graph("INT16")
    x = g.input([1, 16, 16, 8])
    weights, bias = g.parameters(x, [64, 8] if op == "FULLY_CONNECTED" else [64, 1, 1, 8])
    bias = g.constant(bias.data.astype(bias_type.lower()), bias.quantization)
    layer(g, op, x, weights, bias, out=dict(reach=2), quantized_bias_type=bias_type)
    check(g, op)
    assert np.abs(on_simd(g)[0] - g.expected()[0].astype(int)).mean() < 0.02


@pytest.mark.parametrize("type", ["INT8", "UINT8"])
@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"])
def test_a_layer_s_scales_are_multiplied_in_double_precision(op, type):
    """Their product in float32 would round this sum the other way."""
    g, (first, second, third), total = Graph(type), (0.00756, 0.000975, 0.0572), 601410
    x = g.feed(np.zeros([1, 1, 1, 1], type.lower()), grid(first, 0))
    weights = g.constant(np.ones([1, 1, 1, 1], type.lower()), grid(second, 0))
    bias = g.constant(np.int32([total]), grid(first * second, 0))
    more = dict(depth_multiplier=1) if op == "DEPTHWISE_CONV_2D" else {}
    layer(g, op, x, weights, bias, out=dict(quantization=grid(third, 0)), **more)
    assert_identical(g.expected(), peer(g, op)[:1])


def deep_layer(op, type, depth, weight=127):
    """Inputs are 255 steps of 1, and so is the weight of UINT8. Returns the true result too."""
    g, is_legacy = Graph(type), type == "UINT8"
    shape = [2, 1, 1, depth] if "CONV" in op else [2, depth]
    weight = 255 if is_legacy else weight
    values = np.resize(np.array(weight, "uint8" if is_legacy else "int8"), shape)
    weights, total = g.constant(values, grid(1, 0)), 255 * int(values[0].sum(dtype=np.int64))
    if g.type == "FLOAT32":
        x = g.feed(np.full([1, 1, 1, depth], 255, np.float32))
        layer(g, op, x, weights)
        return g, np.float32(total)
    zero = 0 if is_legacy else -128
    x = g.feed(np.full([1, 1, 1, depth], 255 + zero, values.dtype), grid(1, zero))
    layer(g, op, x, weights, out=dict(quantization=grid(2**26, 0)))
    return g, np.array(round(total / 2**26), values.dtype)


DELEGATES = dict(simd=lambda: "simd", gpu=gpus.gpu, metal=metal)
NAMES = ["simd", *slow("gpu", "metal")]
LAYERS = "CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("op", "type"),
    [(op, t) for op in LAYERS for t in ("INT8", "UINT8", "FLOAT32/INT8") if (op, t) in CASES],
)
def test_sums_that_outgrow_32_bits_are_left_to_reference_and_are_right(op, type, name):
    g, wanted = deep_layer(op, type, 140_000)
    it = g.open(delegates=DELEGATES[name](), strict=True)
    assert refusal(it, name) == f"{op}: its sums could outgrow 32 bits"
    (got,) = g.run(it)
    assert_close([got], [np.full(got.shape, wanted)], steps=0)


@pytest.mark.parametrize(("depth", "weight"), [(66_311, 127), (132_000, [127, -126])])
def test_simd_takes_the_deepest_sums_that_fit(depth, weight):
    g, wanted = deep_layer("FULLY_CONNECTED", "INT8", depth, weight)
    assert on_simd(g)[0].tolist() == [[wanted] * 2]


@pytest.mark.parametrize(("depth", "weight"), [(66_312, 127), (65_794, -128)])
def test_simd_refuses_the_shallowest_sums_that_do_not(depth, weight):
    g, _ = deep_layer("FULLY_CONNECTED", "INT8", depth, weight)
    assert "outgrow" in refusal(g.open(), "simd")


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_a_bias_can_take_a_sum_past_32_bits(op):
    g = Graph("INT8")
    x = g.feed(np.full([1, 1, 1, 1], 100, np.int8), grid(1, 0))
    weights = g.constant(np.full([1, 1, 1, 1], 100, np.int8), grid(1, 0))
    bias = g.constant(np.int32([2**31 - 5000]), grid(1, 0))
    layer(g, op, x, weights, bias, out=dict(quantization=grid(2**25, 0)))
    assert g.run(it := g.open())[0].item() == 64
    assert "outgrow" in refusal(it, "simd")


@pytest.mark.parametrize("name", NAMES)
def test_a_deep_product_of_computed_matrices(name):
    g = Graph("INT8")
    x = g.feed(np.full([1, 150_000], 127, np.int8), grid(1, 0))
    g.add("BATCH_MATMUL", x, x, adj_y=True, out=dict(quantization=grid(127 * 127 * 1500, 0)))
    assert g.run(it := g.open(delegates=DELEGATES[name](), strict=True))[0].item() == 100
    assert refusal(it, name) == "BATCH_MATMUL: its sums could outgrow 32 bits"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("op", ["MEAN", "SUM"])
def test_deep_reductions(op, name):
    """`simd` adds integers, and the others floats."""
    g, count = Graph("INT16"), 150_000
    x = g.feed(np.full([1, count], 30_000, np.int16), grid(1, 0))
    g.add(op, x, g.constant([1]), out=dict(quantization=grid(2 * count if op == "SUM" else 2, 0)))
    it = g.open(delegates=DELEGATES[name](), strict=True)
    assert_close(g.run(it), [np.int16([15_000])])
    assert owners(it) == ["reference" if name == "simd" else name]
