"""`litert-xnnpack` against the real XNNPACK, node by node and partition by partition."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

from depute.model import parse
from depute.targets.prediction import predict
from depute.targets.xnnpack.table import ATTENTION, OPERATORS
from tests.support.cases import CASES, instances
from tests.support.graphs import Graph, grid
from tests.support.peer import litert, published
from tests.targets import probe
from tests.targets.variations import converted, variations

KNOWN = OPERATORS.replace("CUSTOM:", "").split()
# LiteRT cannot open these: one has a bias with a bad axis, and the other is for the Edge TPU.
UNOPENED = {"person_detect_int8", "mnist_lstm_edgetpu"}


def agrees(content):
    """Returns the partitions of each subgraph, or None if XNNPACK takes a node and then fails."""
    model, interpreter = parse(content), litert(content, "AUTO")
    found = [predict(model, "litert-xnnpack", i, {})[0] for i in range(len(model.subgraphs))]
    facts = [fact for each in found for fact in each.refusals.values()]
    if found[0].failure:
        with pytest.raises(RuntimeError, match="failed to delegate"):
            interpreter.allocate_tensors()
        return None
    interpreter.allocate_tensors()
    real = probe.xnnpack_partitions(interpreter)
    assert [[[n.index for n in part] for part in each.partitions] for each in found] == real, facts
    return real


def test_published_models():
    paths = [path for path in published("").glob("*.tflite") if path.stem not in UNOPENED]
    taken = [part for path in paths for graph in agrees(path.read_bytes()) for part in graph]
    assert sum(map(len, taken)) > 10 * len(paths) > 0


def test_a_random_case_of_each_operator_that_it_has():
    """With a converter's shapes, and with none, which XNNPACK sees as they are."""
    outcomes = set()
    for op, type in CASES:
        if op in KNOWN and type in ("FLOAT32", "INT8", "FLOAT32/INT8"):
            for graph in (converted(op, type, 0), *instances(op, type, 1)):
                if probe.can_prepare(content := graph.content()):
                    outcomes.add(bool(agrees(content)[0]))
    assert outcomes == {True, False}


@pytest.mark.slow
@pytest.mark.parametrize("op", dict.fromkeys(op for op, _ in CASES))
def test_random_cases_and_their_variations(op, request):
    count, compared = request.config.getoption("--effort") * (3 if op in KNOWN else 1), 0
    for type in (type for other, type in CASES if other == op):
        for graph in (converted(op, type, [1, seed]) for seed in range(count)):
            for content in variations(graph) if op in KNOWN else [graph.content()]:
                if probe.can_prepare(content):
                    agrees(content)
                    compared += 1
    assert compared or op == "Convolution2DTransposeBias"


def test_weights_stay_with_a_reader_that_is_refused():
    g = Graph()
    x, halves = g.input([2, 4]), np.ones(4, np.float16)
    shared, own = (g.add("DEQUANTIZE", g.constant(halves), out=dict(shape=[4])) for _ in "ab")
    g.add("POW", g.add("MUL", g.add("ADD", x, own), shared), shared)
    assert agrees(g.content()) == [[[1, 2, 3]]]


@pytest.mark.parametrize(("type", "taken"), [("FLOAT32", [[0, 1, 2, 3]]), ("INT32", [])])
def test_a_variable(type, taken):
    g = Graph(type, stale=True)
    handle = g.add("VAR_HANDLE", out=dict(type="RESOURCE", shape=[]), shared_name="total")
    total = g.add(
        "ADD",
        g.add("READ_VARIABLE", handle, out=dict(shape=[2])),
        g.input([2]),
        out=dict(shape=[2]),
    )
    g.add("ASSIGN_VARIABLE", handle, total, count=0)
    assert agrees(g.content(total)) == [taken]


@pytest.mark.parametrize(("name", "depth"), [(ATTENTION, 8), (ATTENTION, 4), ("odml.other", 8)])
def test_a_composite_is_taken_whole_only_if_it_is_attention(name, depth):
    g, body = Graph(), Graph()
    shapes = [1, 2, 2, 8], [1, 2, 2, 8], [1, 2, 2, depth]
    body.add("ADD", *[body.input(shape) for shape in shapes][:2])
    g.add(
        "STABLEHLO_COMPOSITE",
        *map(g.input, shapes),
        out=dict(shape=shapes[0]),
        name=name,
        decomposition_subgraph_index=g.callee(body),
        composite_attributes=tuple(flexbuffers.Dumps({"scale": 1.0})),
    )
    is_whole = (name, depth) == (ATTENTION, 8)
    assert agrees(g.content()) == [[[0]] if is_whole else [], [[0]]]
    assert len(predict(parse(g.content()), "litert-xnnpack", 0, {})) == 2 - is_whole


def test_mediapipes_pools():
    g = Graph()
    window, small = struct.pack("<10i", 2, 2, 2, 2, 2, 0, 0, 0, 0, 0), dict(shape=[1, 2, 2, 3])
    pooled = g.add("MaxPoolingWithArgmax2D", g.input([1, 4, 4, 3]), out=[small] * 2, custom=window)
    g.add("MaxUnpooling2D", *pooled, out=dict(shape=[1, 4, 4, 3]), custom=window)
    assert agrees(g.content()) == [[[0, 1]]]


def test_a_node_that_is_taken_and_cannot_be_defined_fails_the_delegate():
    g = Graph("INT8")
    x = g.input([2, 3], quantization=grid(0.5, 0))
    g.add("TRANSPOSE", x, g.constant([1, 0]), out=dict(shape=[3, 2], quantization=grid(0.25, 0)))
    assert agrees(g.content()) is None
