"""Each NumPy kernel and shape rule against LiteRT's own, on random instances."""

import pytest

from depute.ops.registry import OPERATORS
from tests.support.cases import CASES, instances
from tests.support.graphs import assert_close
from tests.support.peer import litert

# Their arithmetic is all integers, so there is one right answer.
EXACT = """CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED ADD SUB MUL MEAN PRELU
AVERAGE_POOL_2D MAX_POOL_2D QUANTIZE RELU RELU6 LEAKY_RELU""".split()


@pytest.mark.parametrize(("op", "type"), CASES)
def test_operator(op, type):
    # Only LiteRT's XNNPACK delegate knows MediaPipe's operator.
    kernels = "AUTO" if op == "Convolution2DTransposeBias" else "BUILTIN_REF"
    for graph in instances(op, type, 40):
        wanted = graph.run(litert(graph.content(), kernels))
        exact = op in EXACT and type != "INT16"
        assert_close(graph.expected(), wanted, graph, steps=0 if exact else 1)


def test_every_operator_has_a_case():
    untested = {kind.removeprefix("CUSTOM:") for kind in OPERATORS} - {op for op, _ in CASES}
    assert untested == {"DENSIFY"}  # tests/model/test_sparse.py has it
