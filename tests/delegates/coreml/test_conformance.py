"""`coreml` against `reference`, one operator at a time. Off a Mac, the evaluator predicts."""

import pytest

from depute.delegates import CoreML
from tests.delegates.test_conformance import (
    LSTMS,
    TAKEN,
    TILED,
    always_needs_64_bits,
    may_need_64_bits,
)
from tests.support import gpus
from tests.support.cases import instances
from tests.support.conformance import refusal, until_taken
from tests.support.graphs import assert_close


@pytest.mark.slow
@pytest.mark.parametrize(("op", "type"), TAKEN)
def test_operator(op, type, core_ml, request):
    """The precisions take turns."""
    needs_shifts = (op, type) == ("SOFTMAX", "INT16")

    def attempt(number, graph):
        in_halves = (number + len(op + type)) % 2
        if in_halves:
            gpus.round_inputs_to_halves(graph)
        delegate = CoreML(precision="float16" if in_halves else "float32")
        interpreter = graph.open(delegates=[delegate, "reference"], strict=True)
        reason = refusal(interpreter, "coreml")
        if reason is None:
            compare = gpus.assert_close_in_halves if in_halves else assert_close
            compare(graph.runs(interpreter), graph.runs(graph.open(delegates="reference")), graph)
        elif "has a tensor of rank" in reason:
            assert max(len(tensor["shape"]) for tensor in interpreter.get_tensor_details()) > 5
        elif needs_shifts:
            assert "no bitwise operations" in reason
        else:
            assert always_needs_64_bits(op, type) or may_need_64_bits(op, graph), reason
            assert ("exact integer sums" if op in LSTMS else "no INT64") in reason
        return reason is None

    if needs_shifts or always_needs_64_bits(op, type):
        assert not attempt(0, *instances(op, type, 1))
    else:
        count = (6 if op in TILED and "/" not in type else 1) * request.config.getoption("--effort")
        until_taken(op, type, count, 0, attempt)
