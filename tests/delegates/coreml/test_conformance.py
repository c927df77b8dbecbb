"""`coreml` against `reference`, one operator at a time. Off a Mac, the evaluator predicts."""

import pytest

from depute.delegates import CoreML
from tests.delegates.test_conformance import SMALL_INTEGERS, TAKEN, TILED
from tests.support import gpus
from tests.support.cases import instances
from tests.support.graphs import assert_close


def excuse(op, type, graph):
    """Part of the reason for which the case may be refused."""
    is_rescaled = op.endswith("LSTM") or any(word in op for word in ("EQUAL", "LESS", "GREATER"))
    has_int64 = any(tensor.type == "INT64" for tensor in graph.tensors)
    if op.endswith("LSTM") and type == "INT8":
        return "exact integer sums"
    if type == "INT64" or (is_rescaled and type in SMALL_INTEGERS):
        return "no INT64"
    if op in ("CAST", "ONE_HOT") and has_int64:
        return "no INT64"
    return None


@pytest.mark.slow
@pytest.mark.parametrize(("op", "type"), TAKEN)
def test_operator(op, type, core_ml, request):
    """The precisions take turns."""
    count = (6 if op in TILED and "/" not in type else 1) * request.config.getoption("--effort")
    for number, graph in enumerate(instances(op, type, count), len(op + type)):
        in_halves = number % 2
        precision = "float16" if in_halves else "float32"
        if in_halves:
            gpus.round_inputs_to_halves(graph)
        interpreter = graph.open(delegates=CoreML(precision=precision), strict=True)
        compare = gpus.assert_close_in_halves if in_halves else assert_close
        compare(graph.runs(interpreter), graph.runs(graph.open(delegates="reference")), graph)
        for node in interpreter.delegation.nodes:
            if node.delegate != "coreml":
                reason = node.refusals["coreml"]
                if "has a tensor of rank" in reason:
                    tensors = interpreter.get_tensor_details()
                    assert max(len(tensor["shape"]) for tensor in tensors) > 5
                else:
                    assert (part := excuse(op, type, graph)) and part in reason, reason
