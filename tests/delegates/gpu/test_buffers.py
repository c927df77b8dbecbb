"""Callers' buffers, and callers' WGSL."""

import numpy as np
import pytest

import depute
from tests.support import gpus
from tests.support.cases.table import custom
from tests.support.delegates import Picky, line
from tests.support.gpus import gpu, on_gpu
from tests.support.graphs import Graph, assert_close, owners

USAGE = "STORAGE|COPY_SRC|COPY_DST"


def filled(delegate, values):
    return delegate.wgpu_device.create_buffer_with_data(data=values, usage=USAGE)


def content(delegate, buffer, like):
    raw = delegate.wgpu_device.queue.read_buffer(buffer)
    return np.frombuffer(raw, like.dtype, like.size).reshape(like.shape)


def bound(g, delegate, *earlier):
    """(interpreter, the output's buffer). The host's copy of the input stays zero."""
    interpreter, ((x, values),) = g.open(delegates=[*earlier, delegate]), g.feeds.items()
    result = filled(delegate, np.zeros_like(g.expected()[0]))
    interpreter.bind_buffer(x.index, filled(delegate, values))
    interpreter.bind_buffer(g.nodes[-1].outputs[0].index, result)
    return interpreter, result


def assert_right(g, delegate, interpreter, result):
    interpreter.invoke()
    (wanted,) = g.expected()
    assert_close([content(delegate, result, wanted)], [wanted])


@pytest.mark.parametrize(("target", "type"), [("vulkan", "FLOAT32"), ("gles", "UINT8")])
def test_nothing_visits_the_host(target, type, monkeypatch):
    g, delegate = Graph(type), gpu(target)
    g.add("RELU", g.add("RELU6", g.input([3, 7])))
    interpreter, result = bound(g, delegate)
    with monkeypatch.context() as patches:
        patches.setattr(result.__class__, "map_async", None)
        interpreter.invoke()
    assert_close([content(delegate, result, g.expected()[0])], g.expected())
    assert owners(interpreter) == ["gpu"] * 2 and not interpreter.tensor(0)().any()


@pytest.mark.parametrize("taken", [{0}, {1}, {2}, {0, 1, 2}], ids=str)
def test_a_node_that_runs_elsewhere_gets_a_copy(taken):
    g, delegate = line(3), gpu()
    assert_right(g, delegate, *bound(g, delegate, Picky(taken)))


def test_a_bound_output_that_the_cpu_reads_too():
    g, delegate = line(2), gpu()
    middle, last = (node.outputs[0] for node in g.nodes)
    interpreter = g.open(middle, last, delegates=[Picky({1}), delegate])
    interpreter.bind_buffer(middle.index, filled(delegate, np.zeros(middle.shape, np.float32)))
    assert_close(g.run(interpreter), g.expected(middle, last))


def test_buffers_can_be_swapped_and_unbound():
    g, delegate = line(1), gpu()
    (interpreter, _), ((x, values),) = bound(g, delegate), g.feeds.items()
    for sign in (-1, 1):
        interpreter.bind_buffer(x.index, filled(delegate, values * sign))
        interpreter.invoke()
        assert_close([interpreter.get_tensor(1)], [np.tanh(values * sign)])
    for index in (0, 1):
        interpreter.bind_buffer(index, None)
    interpreter.tensor(0)()[...] = 2
    interpreter.invoke()
    np.testing.assert_allclose(interpreter.tensor(1)(), np.tanh(2), rtol=1e-6)


def test_after_a_fallback_the_buffers_still_count(monkeypatch):
    g, delegate = line(2), gpu()
    interpreter, result = bound(g, delegate)
    monkeypatch.setattr("depute.delegates.gpu.device.program.Program.run", lambda *_: 1 / 0)
    with pytest.warns(depute.DelegateWarning):
        assert_right(g, delegate, interpreter, result)
    assert owners(interpreter) == ["simd"] * 2


def test_a_resize_keeps_a_buffer_that_is_large_enough():
    g, delegate = line(1), gpu()
    interpreter, result = bound(g, delegate)
    assert_close([interpreter(np.ones((1, 4)))], [np.tanh(np.ones((1, 4), np.float32))])
    assert content(delegate, result, np.float32(0)) == pytest.approx(np.tanh(1))
    with pytest.raises(ValueError, match="has 40 bytes, and the tensor needs 400"):
        interpreter(np.ones((10, 10)))
    assert interpreter(np.zeros((2, 5))).max() == 0


def test_a_buffer_that_would_abort_the_process():
    g, delegate = line(1), gpu()
    interpreter, result = bound(g, delegate)
    result.destroy()
    with pytest.raises(depute.InvokeError, match="has been destroyed"):
        interpreter.invoke()
    other = gpus.with_limits().create_buffer(size=40, usage=USAGE)
    mapped = delegate.wgpu_device.create_buffer(size=40, usage=USAGE, mapped_at_creation=True)
    for buffer, cause in (other, "doesn't match"), (mapped, "is mapped"):
        with pytest.raises(ValueError, match=cause):
            interpreter.bind_buffer(1, buffer)
    interpreter.bind_buffer(1, result := filled(delegate, np.zeros(10, np.float32)))
    assert_right(g, delegate, interpreter, result)
    assert owners(interpreter) == ["gpu"]


def test_what_cannot_be_bound():
    g, delegate = line(2), gpu()
    (interpreter, result), make = bound(g, delegate), delegate.wgpu_device.create_buffer
    for index, buffer, cause in [
        (1, make(size=40, usage=USAGE), "not an input or an output"),
        (0, make(size=36, usage=USAGE), "has 36 bytes"),
        (0, make(size=40, usage="STORAGE"), "needs the usages"),
        (0, result, "bound to another tensor"),
        (0, np.zeros(10), "not a wgpu.GPUBuffer"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            interpreter.bind_buffer(index, buffer)
    with pytest.raises(ValueError, match="none of the interpreter's delegates takes"):
        g.open().bind_buffer(0, result)
    assert_right(g, delegate, interpreter, result)


# Custom operators


def around(name, type="FLOAT32"):
    g = Graph()
    x, rows = g.add("ABS", g.input([3, 5])), g.constant(np.array([2, 0], np.int32))
    y = g.add(name, x, rows, out=dict(shape=[2, 5], type=type), **custom(gain=3))
    g.add("NEG", y, like=y)
    return g


def pick_rows(node):
    return f"""fn element(i: i32) -> f32 {{
        let width = input0_shape[1];
        return input0(input1(i / width) * width + i % width) * {float(node.options["gain"])};
    }}"""


@pytest.mark.parametrize("target", gpus.TARGETS)
def test_wgsl_for_a_custom_operator(target):
    g = around(name := "Rows */ }")
    gpus.round_inputs_to_halves(g)
    wanted = -3 * np.abs(next(iter(g.feeds.values())))[[2, 0]]
    assert_close(on_gpu(g, delegate=gpu(target, custom_ops={name: pick_rows})), [wanted])


def test_wgsl_comes_before_the_python_operator_whose_shapes_it_uses(forget_registrations):
    depute.register_op("Rows", lambda *_: 1 / 0, shape=lambda node: (2, node.inputs[0].shape[1]))
    interpreter = around("Rows").open(delegates=gpu(custom_ops={"Rows": pick_rows}), strict=True)
    assert interpreter([[1], [2], [3]]).tolist() == [[-9], [-3]]
    assert owners(interpreter) == ["gpu"] * 3
    assert owners(around("Rows").open(delegates=gpu())) == ["gpu", "reference", "gpu"]


def test_bad_wgsl_falls_back_on_the_python_operator(forget_registrations):
    depute.register_op("Rows", lambda node, x, rows: x[rows], shape=lambda node: (2, 5))
    g = around("Rows")
    with pytest.warns(depute.DelegateWarning, match="no definition in scope for.*oops"):
        got = g.run(
            g.open(delegates=gpu(custom_ops={"Rows": "fn element(i: i32) -> f32 { return oops; }"}))
        )
    assert_close(got, g.expected())


def test_a_type_that_wgsl_lacks():
    assert "only FLOAT32 and INT32" in gpu(custom_ops={"Rows": ""}).refusal(
        around("Rows", "INT64").nodes[1]
    )
