"""Published models on the stand-in."""

import json

import numpy as np
import pytest

import depute
from depute.cli import main
from tests.support.graphs import owners
from tests.support.peer import published

pytestmark = pytest.mark.slow


def interpreter(name, delegate="nnapi"):
    path = published(f"{name}.tflite")
    made = depute.Interpreter(path, delegates=[delegate, "reference"], strict=True)
    made.allocate_tensors()
    return made


@pytest.mark.parametrize("number", range(20))
def test_known_answer(number, android):
    android((29, 31)[number % 2])
    case = json.loads(published("inputs/expected.json").read_text())["cases"][number]
    it = interpreter(case["model"])
    it.set_tensor(it.get_input_details()[0]["index"], np.load(published("inputs") / case["input"]))
    it.invoke()
    outputs = [it.get_tensor(detail["index"]) for detail in it.get_output_details()]
    detects = "detection" in case["read_from"]
    assert (outputs[1][0, 0] if detects else outputs[0].argmax()) == case["top1"]
    assert "nnapi" in owners(it)


@pytest.mark.parametrize(
    ("name", "level", "left"),
    [
        ("mobilenet_v2_uint8", 27, set()),
        ("mobilenet_v2_int8", 29, set()),
        ("ssd_mobilenet_v1_uint8", 27, {"TFLite_Detection_PostProcess"}),
        ("deeplabv3_f32", 29, {"RESIZE_BILINEAR"}),
        ("deeplabv3_f32", 30, set()),
        ("mlperf_ic_resnet8_f32", 27, set()),
        ("mlperf_vww_mobilenet_int8", 29, set()),
        ("mlperf_kws_dscnn_int8", 29, set()),
        ("mediapipe_selfie_segmentation_f16", 30, set()),
        ("yamnet_int8", 29, {"RFFT2D", "RESHAPE", "COMPLEX_ABS"}),  # all on complex numbers
    ],
)
def test_what_it_leaves(name, level, left, android):
    android(level)
    nodes = interpreter(name).delegation.nodes
    assert {node.op for node in nodes if node.delegate != "nnapi"} == left


def test_a_float_model_to_the_last_digits(android):
    android()
    x = np.random.default_rng(0).random((1, 256, 256, 3), np.float32)
    name = "mediapipe_selfie_segmentation_f16"
    np.testing.assert_allclose(interpreter(name)(x), interpreter(name, "reference")(x), 1e-3, 1e-5)


def test_benchmark_models_flag_names_the_accelerator(android, in_process, hurried, capsys):
    android()
    flags = "--use_nnapi=true", "--nnapi_accelerator_name=nnapi-reference", "--json"
    with pytest.raises(SystemExit, match="0"):
        main(["bench", str(published("micro_speech_int8.tflite")), *flags])
    (found,) = json.loads(capsys.readouterr().out)["measurements"]
    assert "nnapi-reference" in found["device"] and found["share"] == 1
