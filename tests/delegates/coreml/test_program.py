"""What is converted and how, which needs neither coremltools nor a Mac."""

import pickle
import platform
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import depute
from depute.delegates import CoreML
from depute.delegates.coreml.convert import convert
from depute.model import load
from depute.runtime.delegate import Partition
from depute.runtime.resolve.resolver import Resolver
from tests.support.cases import instances
from tests.support.graphs import Graph, assert_close, grid, owners
from tests.support.peer import published


def program_of(model, precision="float16"):
    graph = Resolver(model).resolve(0, {})
    return convert(Partition(tuple(graph.nodes), graph.inputs, graph.outputs), precision).program


def kinds(model):
    return Counter(value.kind for value in program_of(model).needed())


def conv(g, x, channels=4):
    weights, bias = g.parameters(x, (channels, 3, 3, x.shape[3]))
    return g.add("CONV_2D", x, weights, bias, padding="SAME", stride_h=1, stride_w=1)


@pytest.fixture
def not_a_mac(monkeypatch):
    monkeypatch.setattr(platform, "mac_ver", lambda: ("", ("", "", ""), ""))


@pytest.mark.parametrize(
    ("name", "transposes"),
    [
        # One on the way in, and one for each image that leaves.
        ("mobilenet_v2_int8", 1),
        ("mlperf_ic_resnet8_f32", 1),
        ("deeplabv3_f32", 2),
        ("mediapipe_palm_detection_f16", 5),
        # With one channel, the two layouts are the same.
        ("mediapipe_selfie_segmentation_f16", 1),
        ("person_detect_int8", 0),
    ],
)
def test_the_layout_changes_only_at_the_edges(name, transposes):
    assert kinds(load(published(f"{name}.tflite")))["transpose"] == transposes


def test_what_lies_between_layers_stays_in_nchw():
    g = Graph()
    x = g.input([1, 6, 5, 4])
    y = g.add("MUL", g.add("ADD", conv(g, x), x), g.random_constant([4]))
    y = g.add("PAD", g.add("CONCATENATION", y, x, axis=3), g.constant([[0, 0], [1, 2]] * 2))
    y = g.add("MUL", y, g.add("MEAN", y, g.constant([1, 2]), keep_dims=True))
    conv(g, g.add("SOFTMAX", y, beta=1.0))
    assert kinds(g.model())["transpose"] == 2


def test_a_model_that_was_nchw_needs_no_transposes():
    g = Graph()
    y = conv(g, g.add("TRANSPOSE", g.input([1, 3, 6, 5]), g.constant([0, 2, 3, 1])))
    g.add("TRANSPOSE", y, g.constant([0, 3, 1, 2]))
    assert kinds(g.model()) == {"conv": 1, "cast": 2}


@pytest.mark.parametrize("type", ["INT8", "UINT8", "INT16", "FLOAT32/hybrid"])
def test_quantized_weights_keep_their_8_bits(type):
    g = Graph(type)
    conv(g, g.input([1, 6, 5, 4]))
    (layer,) = (value for value in program_of(g.model()).needed() if value.kind == "conv")
    assert layer.arguments["weight"].data.itemsize == 1


@pytest.mark.parametrize(("factor", "type"), [(3, "fp16"), (1e6, "fp32")])
def test_what_float16_cannot_hold_stays_in_float32(factor, type):
    g = Graph()
    g.add("MUL", g.input([4]), g.constant(np.float32([1, 2, 3, factor])))
    assert {v.type for v in program_of(g.model()).needed() if v.kind == "mul"} == {type}
    assert {v.type for v in program_of(g.model(), "float32").needed()} == {"fp32"}


def test_a_digest_follows_the_weights_and_the_precision():
    def digest(seed, precision="float16", scale=0.1):
        g = Graph("INT8", seed)
        conv(g, g.input([1, 6, 5, 4], quantization=grid(scale, 0)))
        return program_of(g.model(), precision).digest()

    assert digest(0) == digest(0)
    assert len({digest(0), digest(1), digest(0, "float32"), digest(0, scale=0.2)}) == 4


def test_refusals_name_the_fact():
    g = Graph()
    g.add("ABS", g.input([1, 2, 1, 2, 1, 2]))
    g.add("ADD", *[g.input([3], "INT64")] * 2, out=dict(type="INT64"))
    g.add("GATHER", g.input([3]), g.constant([3]), axis=0)
    weights = g.constant(np.ones((2, 8), np.int8), grid(0.1, 0))
    g.add("FULLY_CONNECTED", g.random_constant([1, 8]), weights, g.input([2]))
    assert CoreML().refusals(g.nodes) == [
        "ABS: it has a tensor of rank 6, and Core ML has 5",
        "ADD: Core ML has no INT64",
        "GATHER: a constant index is out of range",
        "FULLY_CONNECTED: it reduces a constant",
    ]


def test_off_a_mac_it_falls_back_with_one_warning(not_a_mac):
    (g,) = instances("CONV_2D", "FLOAT32", 1)
    with pytest.warns(depute.DelegateWarning, match="needs macOS") as warned:
        interpreter = g.open(delegates="coreml")
        assert_close(g.run(interpreter), g.expected())
    assert len(warned) == 1 and "coreml" not in owners(interpreter)
    for attribute in ("device", "is_software"):
        with pytest.raises(RuntimeError, match="needs macOS"):
            getattr(CoreML(), attribute)
    assert CoreML().units() == {}


def test_off_a_mac_check_says_what_it_would_take(not_a_mac, in_process):
    result = depute.check(published("mlperf_ic_resnet8_f32.tflite"), delegates=["coreml"])
    (report,) = (each for each in result.reports if each.name == "coreml")
    assert "needs macOS" in report.problem and report.share == 1


def test_off_a_mac_coremltools_is_not_imported():
    program = """
import platform, sys, warnings, depute, depute.demo
platform.mac_ver = lambda: ("", ("", "", ""), "")
warnings.simplefilter("ignore")
content = depute.demo.model_content()
it = depute.Interpreter(model_content=content, delegates=["coreml", "reference"])
assert "needs macOS" in it.delegation.nodes[0].refusals["coreml"]
assert "coremltools" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_old_macos_is_named(monkeypatch):
    monkeypatch.setattr(platform, "mac_ver", lambda: ("13.6", ("", "", ""), "arm64"))
    with pytest.raises(RuntimeError, match=r"needs macOS 14 or later, and this is 13\.6"):
        _ = CoreML().device


def test_arguments():
    assert CoreML().precision == "float16"
    assert pickle.loads(pickle.dumps(CoreML("cpu", "float32"))).precision == "float32"
    with pytest.raises(ValueError, match="cpu_and_ne"):
        CoreML("npu")
    with pytest.raises(ValueError, match="float16 or float32"):
        CoreML(precision="int8")
