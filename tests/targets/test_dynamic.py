"""Shapes, and which of them rule out a delegate that needs static ones, against LiteRT."""

import numpy as np
import pytest

from depute.model import load, parse
from depute.targets.prediction import predict
from tests.runtime.test_control_flow import ROW, loop
from tests.support.cases import CASES
from tests.support.graphs import Graph
from tests.support.peer import litert, published
from tests.targets import probe
from tests.targets.variations import computed, converted, variations

INT = dict(type="INT32")


def is_static(content):
    """Core ML has no other way to fail."""
    failure = predict(parse(content), "litert-coreml", 0, {})[0].failure
    assert (failure is None) == probe.takes_static_delegates(probe.without_xnnpack(content)), (
        failure
    )
    return failure is None


@pytest.mark.slow
def test_each_operator_with_each_constant_computed():
    outcomes = set()
    for op, type in dict(reversed(list(CASES))).items():
        # LiteRT crashes on an LSTM whose weights are inputs.
        kinds = () if "LSTM" in op else [computed]
        files = variations(converted(op, type, 0), kinds)
        outcomes |= {is_static(content) for content in files if probe.can_prepare(content)}
    assert outcomes == {True, False}


@pytest.mark.slow
def test_published_models():
    files = [path.read_bytes() for path in published("").glob("*.tflite")]
    assert {is_static(content) for content in files if probe.can_prepare(content)} == {True, False}


@pytest.mark.parametrize(("join", "static"), [("CONCATENATION", True), ("ADD", False)])
def test_litert_computes_only_some_operators_early(join, static):
    g = Graph(stale=True)
    x = g.input([2, 3])
    size = g.add("SHAPE", x, out=INT, out_type="INT32")
    g.add("RESHAPE", x, g.add(join, size, g.constant([1] if static else [1, -1]), out=INT))
    assert is_static(g.content()) == static
    (found,) = predict(parse(g.content()), "litert-gpu", 0, {})
    assert found.nodes[-1].outputs[0].shape == ((2, 3, 1) if static else (3, 2))


@pytest.mark.parametrize(("op", "static"), [("ADD", True), ("CONCATENATION", False)])
def test_a_loop_that_grows_a_tensor(op, static):
    g = loop([ROW, ROW], 3, lambda body, _, x, y: (body.add(op, x, y), y))
    assert is_static(g.content()) == static


@pytest.mark.parametrize("size", [3, 4])
def test_branches_with_different_shapes(size):
    g, one, other = Graph(stale=True), Graph(), Graph()
    one.add("ABS", one.input([3]))
    other.add("PAD", other.input([3]), other.constant([[0, size - 3]]))
    callees = dict(then_subgraph_index=g.callee(one), else_subgraph_index=g.callee(other))
    g.add("IF", g.feed(np.array([True])), g.input([3]), **callees)
    assert is_static(g.content()) == (size == 3)


def test_a_subgraph_that_is_never_called_counts():
    g, other = Graph(), Graph(stale=True)
    g.add("RELU", g.input([3]))
    other.add("RESHAPE", other.input([4]), other.feed(np.int32([2, 2])))
    g.callee(other)
    assert not is_static(g.content())
    (found,) = predict(parse(g.content()), "litert-nnapi", 0, {})
    assert (found.partitions, found.unsupported) == ([], set())
    assert "fails on subgraph 1, node 0 (RESHAPE)" in found.refusals[found.nodes[0]]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("mlperf_vww_mobilenet_int8", (3, 96, 96, 3)),
        ("mediapipe_face_detection_sparse", (1, 192, 192, 3)),
    ],
)
def test_the_shapes_after_a_resize_are_literts(name, shape):
    model = load(path := published(f"{name}.tflite"))
    index = model.subgraphs[0].inputs[0].index
    peer = litert(path.read_bytes())
    peer.resize_tensor_input(index, shape)
    peer.allocate_tensors()
    wanted = {details["index"]: tuple(details["shape"]) for details in peer.get_tensor_details()}
    (found,) = predict(model, "litert-gpu", 0, {index: shape})
    got = {t.index: t.shape for node in found.nodes for t in (*node.inputs, *node.outputs)}
    assert got == {index: wanted[index] for index in got}


@pytest.mark.parametrize("type", ["FLOAT32/INT4", "FLOAT32/INT2"])
def test_shapes_are_inferred_past_packed_weights(type):
    g = Graph(type, stale=True)
    x = g.input([5, 8])
    g.add("FULLY_CONNECTED", x, *g.parameters(x, (3, 8)))
    (found,) = predict(parse(g.content()), "litert-xnnpack", 0, {})
    assert found.nodes[0].outputs[0].shape == (5, 3)
