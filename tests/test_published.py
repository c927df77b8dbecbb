"""Other people's models, on real inputs, against answers that LiteRT confirmed."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import depute
from depute.model import load
from depute.model.write import serialize
from tests.model.edits import edited
from tests.support.gpus import gpu
from tests.support.graphs import assert_close, owners
from tests.support.peer import litert, published


@pytest.mark.parametrize(
    "delegate", ["simd", "reference", pytest.param("gpu-fp16", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("number", range(20))
def test_known_answer(number, delegate):
    if delegate == "gpu-fp16":
        gpu("vulkan-fp16")
    case = json.loads(published("inputs/expected.json").read_text())["cases"][number]
    it = depute.Interpreter(published(f"{case['model']}.tflite"), delegates=delegate, strict=True)
    it.allocate_tensors()
    it.set_tensor(it.get_input_details()[0]["index"], np.load(published("inputs") / case["input"]))
    it.invoke()
    outputs = [it.get_tensor(detail["index"]) for detail in it.get_output_details()]
    detects = "detection" in case["read_from"]
    assert (outputs[1][0, 0] if detects else outputs[0].argmax()) == case["top1"]
    layers = [node for node in it.delegation.nodes if re.search("CONV|FULLY|LSTM", node.op)]
    needs_int64 = (case["model"], delegate) == ("mnist_lstm_int8", "gpu-fp16")
    assert {node.delegate for node in layers} == {delegate, *["simd"] * needs_int64}


def test_a_model_for_the_edge_tpu_says_so():
    with pytest.raises(RuntimeError, match=r"Coral Edge TPU.*use the \.tflite file"):
        depute.Interpreter(published("mnist_lstm_edgetpu.tflite")).allocate_tensors()


def test_a_model_that_only_tflite_micro_runs():
    """Its biases name an axis that they lack. LiteRT runs it once they name the one we take."""
    model = load(path := published("person_detect_int8.tflite"))
    tidied = edited(model, lambda tensor: replace(tensor, stored=None))
    ours, theirs = depute.Interpreter(path, delegates="reference"), litert(serialize(tidied))
    assert_close(results(ours, []), results(theirs, []))
    grey = np.load(published("inputs/grace_hopper_96_int8.npy")).mean(-1, keepdims=True)
    assert depute.Interpreter(path, strict=True)(grey.astype(np.int8)).argmax() == 1  # a person


def results(it, shapes):
    """Of three runs, so that state counts too."""
    rng, inputs, found = np.random.default_rng(0), it.get_input_details(), []
    for detail, shape in zip(inputs, shapes, strict=False):
        it.resize_tensor_input(detail["index"], shape)
    it.allocate_tensors()
    for _ in range(3):
        for detail in it.get_input_details():
            high = 1 if detail["dtype"] == np.float32 else 90
            it.set_tensor(
                detail["index"], rng.uniform(0, high, detail["shape"]).astype(detail["dtype"])
            )
        it.invoke()
        found += [it.get_tensor(detail["index"]) for detail in it.get_output_details()]
    return found


@pytest.mark.parametrize(
    ("name", "shapes", "tolerance", "off_simd"),
    [
        # Dynamic-range layers round their inputs, and one tie can change a result by a percent.
        ("captcha_ocr_while_hybrid", [], 2e-2, 4),
        ("dtln_denoise_hybrid", [], 2e-2, 0),
        ("mlperf_kws_dscnn_hybrid", [[3, 49, 10, 1]], 2e-2, 0),
        ("style_transfer_dynamic_hybrid", [[1, 40, 56, 3]], 5e-2, 0),
        ("group_norm_external_buffers", [], 1e-4, 0),
        ("mlperf_ad_autoencoder_f32", [[5, 640]], 1e-4, 0),
        ("text_sentiment_f32", [], 1e-4, 0),
        ("toy_llm_kv_cache_f32", [], 1e-4, 0),
        ("mnist_lstm_int8", [], None, 0),
        ("seanet_conv_int16x8", [], None, 0),
        ("wake_word_streaming_int8", [], None, 0),
    ],
)
def test_against_litert(name, shapes, tolerance, off_simd):
    path = published(f"{name}.tflite")
    ours = depute.Interpreter(path, strict=True)
    got, wanted = results(ours, shapes), results(litert(path.read_bytes()), shapes)
    assert owners(ours).count("reference") == off_simd
    if tolerance is None:
        assert_close(got, wanted)
    for a, b in zip(got, wanted, strict=True) if tolerance else ():
        assert a.shape == b.shape and np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)
