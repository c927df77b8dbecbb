import numpy as np
import pytest

import depute
from tests.support.delegates import line
from tests.support.graphs import Graph, assert_close, owners


def test_float16_weights_are_folded_and_count_toward_no_share():
    g = Graph()
    x, half = g.input([1, 4]), g.constant(np.float16([[1, 2, 3, 4]]))
    g.add("FULLY_CONNECTED", x, g.add("DEQUANTIZE", half))
    interpreter = g.open()
    assert_close(g.run(interpreter), [g.feeds[x] @ np.float32([[1], [2], [3], [4]])])
    report = interpreter.delegation
    assert [(n.index, n.op, n.delegate) for n in report.nodes] == [(1, "FULLY_CONNECTED", "simd")]
    assert [(n.index, n.op) for n in report.folded] == [(0, "DEQUANTIZE")]


def test_the_reference_resolver_means_numpy():
    kernels = depute.OpResolverType.BUILTIN_REF
    assert owners(line(1).open(experimental_op_resolver_type=kernels)) == ["reference"]


def test_an_input_or_a_constant_may_be_an_output():
    g = line(1)
    (x,), fixed = g.feeds, g.constant([1, 2])
    assert_close(g.run(g.open(x, fixed)), [g.feeds[x], np.int32([1, 2])])


def test_content_that_changes_later_does_not_change_the_model():
    g = Graph()
    g.add("ADD", g.input([4]), g.random_constant([4]))
    content = bytearray(g.content())
    interpreter = depute.Interpreter(model_content=content)
    content[:] = bytes(len(content))
    assert_close(g.run(interpreter), g.expected())


def test_a_runner_outlives_its_interpreter():
    g = line(1)
    (x,) = g.feeds.values()
    runner = depute.Interpreter(model_content=g.content(signature="s")).get_signature_runner()
    assert_close([runner(t0=x)["t1"]], [np.tanh(x)])


def test_a_resize_that_does_not_fit_can_be_undone():
    g = Graph()
    g.add("ADD", g.input([4]), g.input([4]))
    interpreter = g.open()
    interpreter.resize_tensor_input(0, [3])
    with pytest.raises(RuntimeError, match=r"node 0 \(ADD\): the shapes \[3\] and \[4\]"):
        interpreter.allocate_tensors()
    interpreter.resize_tensor_input(0, [4])
    assert_close(g.run(interpreter), g.expected())
