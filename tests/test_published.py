"""Other people's models, on real inputs, against answers that LiteRT confirmed."""

import json

import numpy as np
import pytest

import depute
from tests.support.peer import published


@pytest.mark.parametrize("delegate", ["simd", "reference"])
@pytest.mark.parametrize("number", range(16))
def test_known_answer(number, delegate):
    case = json.loads(published("inputs/expected.json").read_text())["cases"][number]
    it = depute.Interpreter(published(f"{case['model']}.tflite"), delegates=delegate, strict=True)
    it.allocate_tensors()
    it.set_tensor(it.get_input_details()[0]["index"], np.load(published("inputs") / case["input"]))
    it.invoke()
    outputs = [it.get_tensor(detail["index"]) for detail in it.get_output_details()]
    detects = "detection" in case["read_from"]
    assert (outputs[1][0, 0] if detects else outputs[0].argmax()) == case["top1"]
    layers = [node for node in it.delegation.nodes if "CONV" in node.op or "FULLY" in node.op]
    assert {node.delegate for node in layers} == {delegate}


def test_a_model_for_the_edge_tpu_says_so():
    with pytest.raises(RuntimeError, match=r"Coral Edge TPU.*use the \.tflite file"):
        depute.Interpreter(published("mnist_lstm_edgetpu.tflite")).allocate_tensors()
