"""Fused attention and block-quantized weights on `gpu` and `metal`."""

import numpy as np
import pytest

from depute.delegates.gpu import compiler
from depute.lower.primitives import Attention, BlockMatMul
from depute.model.graph import Blocks, Quantization
from tests.support import gpus
from tests.support.attention import RandomAttention, textbook
from tests.support.graphs import Graph, assert_close, owners, packed
from tests.support.metal import metal, mlx

slow = pytest.mark.slow
GPUS = ["vulkan", pytest.param("vulkan-fp16", marks=slow), pytest.param("gles", marks=slow)]
TARGETS = [*GPUS, "metal", pytest.param("metal-fp16", marks=slow)]


@pytest.fixture
def run(monkeypatch):
    """Runs a graph that the delegate takes whole, checks it, and returns the primitives."""

    def run(g, target, wanted, **arguments):
        if target.startswith("metal"):
            delegate = metal("float16" if target.endswith("fp16") else "float32")
            module = pytest.importorskip("depute.delegates.metal.session")
        else:
            delegate, module = gpus.gpu(target, **arguments), compiler
        made, lower = [], module.lower
        with monkeypatch.context() as patch:
            patch.setattr(module, "lower", lambda *a: made.extend(lower(*a)) or made)
            interpreter = g.open(delegates=delegate, strict=True)
            got = g.run(interpreter)
        assert set(owners(interpreter)) == {delegate.name}
        if target.endswith("fp16"):
            gpus.assert_close_in_halves(got, wanted, g, tolerance=0.02)
        else:
            assert_close(got, wanted, g)
        return [type(primitive) for primitive in made]

    return run


def decoding(keys, seen, depth=8, width=12):
    """One token and two heads, with a cache of which only the slice `seen` is open."""
    g = Graph()
    shapes = (1, 2, depth), (1, keys, depth), (1, keys, width)
    given = [g.rng.standard_normal(shape, np.float32) for shape in shapes]
    mask = np.full((1, 1, keys), -1e9, np.float32)
    mask[..., seen] = 0
    q, k, v = map(g.feed, given)
    scores = g.add("ADD", g.add("BATCH_MATMUL", q, k, adj_y=True), g.feed(mask))
    g.add("BATCH_MATMUL", g.add("SOFTMAX", scores, beta=1.0), v)
    return g, [np.float32(textbook(given[0] * depth**0.5, *given[1:], mask))]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=slow) for n in range(1, 12))])
@pytest.mark.parametrize("target", TARGETS)
def test_attention_in_any_layout(run, target, seed):
    g = RandomAttention(seed)
    is_fused = not target.startswith("metal") or not (g.cap or g.mask_kind == "SELECT")
    assert (Attention in run(g, target, [g.wanted])) == is_fused


@pytest.mark.parametrize("target", TARGETS)
def test_a_long_cache_that_is_partly_open(run, target):
    g, wanted = decoding(331, slice(70, 205))
    assert Attention in run(g, target, wanted)


@slow
@pytest.mark.parametrize("preference", ["fast_single_answer", "sustained_speed"])
@pytest.mark.parametrize(("width", "is_fused"), [(1, True), (300, True), (1028, False)])
def test_wide_heads(run, preference, width, is_fused):
    g, wanted = decoding(150, slice(3, 140), depth=5, width=width)
    assert (Attention in run(g, "vulkan", wanted, preference=preference)) == is_fused


@slow
@pytest.mark.parametrize("target", TARGETS)
def test_a_split_cache_is_computed_unfused(run, target):
    g = RandomAttention(1, split=True)
    assert Attention not in run(g, target, [g.wanted])


@slow
def test_hidden_keys_are_not_read(run):
    g, wanted = decoding(200, slice(5, 70))
    for cache in [*g.feeds.values()][1:3]:
        cache[:, :5] = cache[:, 70:] = np.nan
    run(g, "vulkan", wanted)


@slow
@pytest.mark.parametrize("target", ["vulkan", "metal"])
def test_a_row_that_sees_nothing_is_as_in_reference(run, target):
    g, _ = decoding(200, slice(0))
    assert Attention in run(g, target, g.expected())


@slow
def test_attention_over_the_adapters_limits_is_computed_unfused(run, monkeypatch):
    g, wanted = decoding(40, slice(30))
    device = gpus.with_limits(**{"max-storage-buffers-per-shader-stage": 5})
    assert Attention not in run(g, "vulkan", wanted, adapter=device)
    monkeypatch.setattr(compiler, "MAX_TRIPS", 40)
    assert Attention not in run(g, "vulkan", wanted)


def block_layer(size, bits=4, rows=3, channels=10, blocks=3, asymmetric=False):
    g, depth = Graph(), size * blocks
    scales = g.constant(np.float16(g.rng.uniform(0.1, 0.3, [channels, blocks]) / 2**bits))
    grid = Quantization(np.float32([]), np.int64([]), 0, Blocks(scales.index, -1, size))
    steps = g.rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), [channels, depth])
    data = packed(steps, 4) if bits == 4 else np.int8(steps)
    weights = g.tensor([channels, depth], f"INT{bits}", grid, data)
    x, out = g.input([rows, depth]), dict(shape=(rows, channels))
    g.add("FULLY_CONNECTED", x, weights, None, out=out, asymmetric_quantize_inputs=asymmetric)
    gpus.round_inputs_to_halves(g)
    return g


@pytest.mark.parametrize(
    "layer",
    [
        dict(size=32),
        pytest.param(dict(size=96, rows=1, channels=1, blocks=1), marks=slow),
        pytest.param(dict(size=256, rows=9, channels=33, asymmetric=True), marks=slow),
        pytest.param(dict(size=64, bits=8), marks=slow),
        pytest.param(dict(size=16), marks=slow),
    ],
)
@pytest.mark.parametrize("target", TARGETS)
def test_block_quantized_weights(run, target, layer):
    g = block_layer(**layer)
    is_kept = not target.startswith("metal") or layer["size"] % 32 == 0
    assert (BlockMatMul in run(g, target, g.expected())) == is_kept


def test_int4_weights_stay_narrow_on_a_gpu(run, monkeypatch):
    gpus.gpu()
    device = pytest.importorskip("depute.delegates.gpu.device.device").Device
    sizes, upload = [], device.constant
    monkeypatch.setattr(device, "constant", lambda d, c: sizes.append(c.size) or upload(d, c))
    g = block_layer(32, channels=64, blocks=8)
    run(g, "vulkan", g.expected())
    assert max(sizes) == 64 * 256 // 2


def test_int4_weights_stay_narrow_in_mlx(run, monkeypatch):
    sizes, product = [], mlx().quantized_matmul
    monkeypatch.setattr(
        mlx(), "quantized_matmul", lambda *a, **k: sizes.append(a[1].nbytes) or product(*a, **k)
    )
    g = block_layer(32, channels=64, blocks=8)
    run(g, "metal", g.expected())
    assert set(sizes) == {64 * 256 // 2}
