import pickle
import re

import numpy as np
import pytest

import depute
from depute.delegates import Gpu
from tests.support import gpus
from tests.support.delegates import line, random_graph
from tests.support.environments import python
from tests.support.gpus import gpu, on_gpu
from tests.support.graphs import Graph, assert_close, assert_identical, owners

WINDOW = dict(padding="SAME", stride_h=1, stride_w=1)


def convolutions(sides=(12,), channels=(8, 16, 24)):
    g = Graph()
    for side in sides:
        x = g.input([1, side, side, channels[0]])
        for count in channels:
            x = g.add("CONV_2D", x, *g.parameters(x, [count, 1, 1, x.shape[3]]), **WINDOW)
    return g


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append((*a, k)) or original(*a, **k))
    return calls


@pytest.mark.parametrize("target", ["vulkan", "gles"])
@pytest.mark.parametrize("seed", range(3))
def test_fused_float_graphs(target, seed):
    g, outputs = random_graph(seed + 3 * (target == "gles"))
    assert_close(on_gpu(g, *outputs, delegate=gpu(target)), g.expected(*outputs), g)


@pytest.mark.parametrize(("target", "type"), [("vulkan", "INT8"), ("vulkan-fp16", "UINT8")])
@pytest.mark.parametrize("seed", range(3))
def test_fusion_keeps_each_rounding_and_clamp(target, type, seed):
    g, outputs = random_graph(seed, type, size=5)
    apart = g.run(g.open(*outputs, experimental_preserve_all_tensors=True))
    for fused, wanted in zip(on_gpu(g, *outputs, delegate=gpu(target)), apart, strict=True):
        assert np.mean(fused != wanted) < 0.01


def test_a_fused_dequantize_gives_real_values():
    g = Graph("INT8")
    x = g.add("RELU", g.input([3, 8]))
    g.add("DEQUANTIZE", x, out=dict(type="FLOAT32"))
    np.testing.assert_allclose(on_gpu(g)[0], g.expected()[0], atol=x.quantization.scale * 1.01)


@pytest.mark.parametrize(
    ("op", "function", "reach"),
    [
        ("TANH", np.tanh, 1e30),
        ("LOGISTIC", lambda x: 1 / (1 + np.exp(-x)), 1e30),
        ("SIN", np.sin, 1e4),
        ("COS", np.cos, 1e4),
    ],
)
def test_our_own_elementary_functions(op, function, reach):
    sizes = np.concatenate([np.geomspace(1e-20, reach, 2000), np.linspace(0, 50, 2000)])
    x, g = np.float32([*sizes, *-sizes]), Graph()
    g.add(op, g.feed(x))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(on_gpu(g)[0], function(np.float64(x)), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("axes", [[0, 1], [0]])
def test_a_sum_of_millions(axes):
    """One thread's loop would be cut short by Mesa."""
    g, x = Graph(), np.ones((1_500_001, 4), np.float32)
    g.add("SUM", g.feed(x), g.constant(axes))
    assert_identical(on_gpu(g), [x.sum(tuple(axes))])


@pytest.mark.parametrize("type", ["INT32", "INT64"])
def test_an_index_out_of_range_is_the_callers_fault(type):
    g, bad = Graph(), 5 if type == "INT32" else 2**32 + 1
    indices = g.feed(np.array([1, bad], type.lower()))
    g.add("GATHER", g.input([5, 8]), indices)
    interpreter = g.open(delegates=gpu())
    with pytest.raises(depute.InvokeError, match="GATHER"):
        g.run(interpreter)
    g.feeds[indices][1] = 4
    assert_identical(g.run(interpreter), g.expected())
    assert owners(interpreter) == ["gpu"]


def test_an_empty_input():
    g = Graph()
    g.add("CONCATENATION", g.input([0, 3]), g.input([2, 3]), axis=0)
    assert_identical(on_gpu(g), g.expected())


# Float16


def test_inner_tensors_are_halves():
    g = Graph()
    x = g.add("TRANSPOSE", g.feed(np.float32([[1 + 2**-12, 1e9], [3, -1e9]])), g.constant([1, 0]))
    g.add("NEG", x)
    assert on_gpu(g, delegate=gpu("vulkan-fp16"))[0].tolist() == [[-1, -3], [-65504, 65504]]


def test_sums_do_not_overflow_in_halves():
    g = Graph()
    x = g.add("ABS", g.feed(np.full((2, 4000), 100, np.float32)))
    g.add("DIV", x, g.add("SUM", x, g.constant([1]), keep_dims=True))
    g.add("FULLY_CONNECTED", x, g.constant(np.ones((3, 4000), np.float32)), None)
    shares, totals = on_gpu(g, delegate=gpu("vulkan-fp16"))
    np.testing.assert_allclose(shares, 1 / 4000, rtol=1e-6)
    assert (totals == 400_000).all()


def test_without_the_feature_it_stays_float32_and_says_so():
    delegate, g = gpu("gles", allow_precision_loss=True), convolutions()
    assert delegate.precision == "float32" and "no float16" in delegate.device
    assert_close(on_gpu(g, delegate=delegate), g.expected())


# Work


def test_a_run_is_one_submission_and_uploads_only_its_input(monkeypatch):
    g, delegate = convolutions(), gpu()
    interpreter, queue = g.open(delegates=delegate), type(delegate.wgpu_device.queue)
    first = g.run(interpreter)
    submissions, writes = (counted(monkeypatch, queue, n) for n in ("submit", "write_buffer"))
    buffers = counted(monkeypatch, type(delegate.wgpu_device), "create_buffer")
    assert_identical(g.run(interpreter), first)
    assert (len(submissions), buffers) == (1, [])
    assert sum(call[3].nbytes for call in writes) <= sum(x.nbytes for x in g.feeds.values())


def test_a_resize_does_not_upload_the_weights_again(monkeypatch):
    g, delegate = convolutions(channels=(256, 256)), gpu()
    interpreter = g.open(delegates=delegate, strict=True)
    interpreter.allocate_tensors()
    writes = counted(monkeypatch, type(delegate.wgpu_device.queue), "write_buffer")
    interpreter(np.zeros((1, 2, 2, 256), np.float32))
    assert 0 < sum(call[3].nbytes for call in writes) < 256 * 256


def test_a_chain_of_layers_reuses_two_buffers(monkeypatch):
    g, delegate = convolutions(sides=[64], channels=[4] * 9), gpu()
    buffers = counted(monkeypatch, type(delegate.wgpu_device), "create_buffer")
    on_gpu(g, delegate=delegate)
    maps = [call for call in buffers if call[-1]["size"] == 64 * 64 * 4 * 4]
    assert len(maps) == 2 + 3  # the input, the output and its read-back


def test_layers_of_other_sizes_share_a_pipeline():
    g, delegate = (
        convolutions(sides=(31, 47), channels=(16, 32, 48)),
        gpu(adapter=gpus.with_limits()),
    )
    assert_close(on_gpu(g, delegate=delegate), g.expected())
    assert delegate._session.device.pipeline.cache_info().currsize == 1


def test_tuning_is_done_once(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPUTE_CACHE", str(tmp_path))
    g, delegate = convolutions(channels=[8]), gpu(preference="sustained_speed")
    submissions = counted(monkeypatch, type(delegate.wgpu_device.queue), "submit")
    first, trials = on_gpu(g, delegate=delegate), len(submissions)
    assert_identical(on_gpu(g, delegate=gpu(preference="sustained_speed")), first)
    assert trials > 10 > len(submissions) - trials
    assert_close(first, g.expected())


# Limits


def test_workgroups_go_in_rows():
    g, device = convolutions(sides=[41]), gpus.with_limits(max_compute_workgroups_per_dimension=8)
    assert_close(on_gpu(g, delegate=gpu(adapter=device)), g.expected())


def test_fusion_stays_within_the_bindings():
    g, device = convolutions(channels=[8]), gpus.with_limits(max_storage_buffers_per_shader_stage=4)
    x = g.nodes[-1].outputs[0]
    for _ in range(6):
        x = g.add("ADD", x, g.input(x.shape))
    assert_close(on_gpu(g, delegate=gpu(adapter=device)), g.expected())


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        (
            dict(max_storage_buffers_per_shader_stage=4),
            "6 buffers at once, and the adapter binds 4",
        ),
        (dict(max_storage_buffer_binding_size=1024), "of 1,200 bytes, and the adapter binds 1,024"),
    ],
)
def test_what_is_over_a_limit_is_refused(limit, reason):
    g = Graph()
    g.add("SUM", g.add("ADD_N", *(g.input([300]) for _ in range(5))), g.constant([0]))
    interpreter = g.open(delegates=gpu(adapter=gpus.with_limits(**limit)), strict=True)
    assert_close(g.run(interpreter), g.expected())
    assert reason in interpreter.delegation.nodes[0].refusals["gpu"]


def test_a_loop_that_a_driver_would_cut_short_is_refused():
    g = Graph()
    x = g.input([1, 260, 260, 4])
    g.add(
        "DEPTHWISE_CONV_2D",
        x,
        *g.parameters(x, [1, 260, 260, 4], axis=3),
        **WINDOW | dict(padding="VALID"),
        depth_multiplier=1,
    )
    (node,) = g.open(delegates=gpu(), strict=True).delegation.nodes
    assert node.refusals["gpu"] == "DEPTHWISE_CONV_2D: one thread would loop over 60,000 times"


# Choosing it


@pytest.mark.parametrize("name", ["gpu", "gpu-fp16"])
def test_by_name(name):
    gpu()
    assert owners(line(1).open(delegates=name, strict=True)) == [name]


def test_software_is_labelled_and_never_automatic(monkeypatch):
    monkeypatch.setenv("WGPUPY_WGPU_ADAPTER_NAME", "LLVMpipe")
    delegate = gpu()
    assert delegate.is_software and delegate.device.endswith("in software")
    assert owners(line(1).open(delegates="auto")) == ["simd"]


def test_auto_takes_hardware_that_accepts_nine_tenths(monkeypatch):
    gpu()
    monkeypatch.setattr(Gpu, "is_software", False)
    for length, wanted in (9, "gpu"), (8, "simd"):
        g = line(length)
        g.add("CAST", g.nodes[-1].outputs[0], out=dict(type="INT64"))
        interpreter = g.open(delegates="auto", strict=True)
        assert owners(interpreter) == [wanted] * length + ["simd"]
    assert interpreter.delegation.nodes[0].refusals["gpu"].endswith("8 of 9 nodes, under 90%")


@pytest.mark.parametrize("backend", ["gles", "OpenGL ES", "opengl", "GL"])
def test_the_backend(backend):
    assert re.search(r"OpenGL ES 3\.", gpu(backend=backend).device)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (dict(preference="fast"), ValueError, "fast_single_answer or sustained_speed, not 'fast'"),
        (dict(backend="glide"), ValueError, "unknown backend 'glide': choose from vulkan"),
        (dict(allow_precision_loss="no"), TypeError, "True or False, not 'no'"),
    ],
)
def test_a_bad_argument(arguments, error, message):
    with pytest.raises(error, match=message):
        Gpu(**arguments)


def test_it_is_pickled_with_its_settings():
    g = convolutions()
    interpreter = g.open(delegates=gpu("vulkan-fp16", adapter=gpu().wgpu_device), strict=True)
    first, copy = g.run(interpreter), pickle.loads(pickle.dumps(interpreter))
    assert_identical(g.run(copy), first)
    assert set(owners(copy)) == {"gpu-fp16"}


def test_it_is_silent_and_imported_only_when_used():
    gpu()
    done = python(
        "import os, sys, depute; os.environ.pop('XDG_RUNTIME_DIR', None)\n"
        "delegate = depute.delegates.Gpu(); assert 'wgpu' not in sys.modules\n"
        "from tests.support.delegates import line; g = line(2)\n"
        "it = g.open(delegates=delegate, strict=True); g.run(it)"
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
