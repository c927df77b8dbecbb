"""Callers' MLX arrays, and callers' functions and kernels."""

import threading

import numpy as np
import pytest

import depute
from tests.support.cases.table import custom
from tests.support.delegates import Picky, line
from tests.support.graphs import Graph, assert_close, assert_identical, owners
from tests.support.metal import metal, mlx, on_metal


def bound(g, *earlier):
    """(interpreter, the input's array, the output's). The host's copy of the input stays zero."""
    interpreter, ((x, values),) = g.open(delegates=[*earlier, metal()]), g.feeds.items()
    source, result = mlx().array(values), mlx().array(np.zeros_like(g.expected()[0]))
    interpreter.bind_buffer(x.index, source)
    interpreter.bind_buffer(g.nodes[-1].outputs[0].index, result)
    return interpreter, source, result


@pytest.mark.parametrize("type", ["FLOAT32", "UINT8", "INT64", "BOOL"])
@pytest.mark.parametrize("shape", [(), (1, 3, 7)], ids=str)
def test_nothing_visits_the_host(type, shape):
    g = Graph(type)
    x = g.input(shape, low=1)
    y = g.add("RESHAPE", x, g.constant(np.int32(shape[::-1])), like=x)
    interpreter, _, result = bound(g)
    interpreter.invoke()
    assert_identical([np.array(result)], g.expected())
    assert owners(interpreter) == ["metal"]
    assert not any(interpreter.tensor(tensor.index)().any() for tensor in (x, y))


def test_each_run_reads_the_input_anew_and_leaves_earlier_results_alone():
    g = line(2)
    (interpreter, source, result), (wanted,) = bound(g), g.expected()
    interpreter.invoke()
    kept, doubled = mlx().array(result), result * 2
    source[...] = -source
    interpreter.invoke()
    assert_close([*map(np.array, (kept, doubled, result))], [wanted, wanted * 2, -wanted])


@pytest.mark.parametrize("taken", [{0}, {1}, {2}, {0, 1, 2}], ids=str)
def test_a_node_that_runs_elsewhere_gets_a_copy(taken):
    interpreter, _, result = bound(g := line(3), Picky(taken))
    interpreter.invoke()
    assert_close([np.array(result)], g.expected())


def test_a_bound_output_that_later_partitions_read():
    g = line(3)
    g.add("ADD", first := g.nodes[0].outputs[0], g.nodes[-1].outputs[0])
    last = g.nodes[-1].outputs[0]
    interpreter = g.open(first, last, delegates=[Picky({1}), metal()])
    interpreter.bind_buffer(first.index, mlx().zeros(first.shape))
    assert_close(g.run(interpreter), g.expected(first, last))


def test_set_tensor_and_get_tensor_follow_it_until_it_is_unbound():
    (interpreter, source, result), ((x, values),) = bound(g := line(1)), g.feeds.items()
    g.feeds[x] = -values
    assert_close(g.run(interpreter), [np.array(result)])
    assert_identical([np.array(source)], [-values])
    interpreter.bind_buffer(x.index, None)
    g.feeds[x] = values
    assert_close(g.run(interpreter), g.expected())
    assert_identical([np.array(source)], [-values])


def test_it_stays_bound_after_a_fallback(monkeypatch):
    interpreter, _, result = bound(g := line(2))
    monkeypatch.setattr("depute.delegates.metal.program.Program.run", None)
    with pytest.warns(depute.DelegateWarning):
        interpreter.invoke()
    assert_close([np.array(result)], g.expected())


def test_a_result_is_there_for_any_thread():
    g = Graph()
    g.add("TANH", g.input([1, 1, 4]))
    interpreter, _, result = bound(g)
    (thread := threading.Thread(target=interpreter.invoke)).start()
    thread.join()
    assert_close([np.array(result)], g.expected())


def test_an_array_that_does_not_fit():
    mx, (interpreter, source, _) = mlx(), bound(line(1))
    for buffer, cause in [
        (np.zeros((2, 5), np.float32), "is a ndarray, not an mlx.core.array"),
        (mx.zeros(10), r"is float32 \[10\], and the tensor is float32 \[2, 5\]"),
        (mx.zeros((2, 5), mx.float16), "is float16"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            interpreter.bind_buffer(0, buffer)
    source += mx.zeros((3, 2, 5))
    with pytest.raises(depute.InvokeError, match="changed its shape"):
        interpreter.invoke()
    assert owners(interpreter) == ["metal"]


# Custom operators


def around(type="FLOAT32"):
    g = Graph()
    x, rows = g.add("ABS", g.input([3, 5])), g.constant([2, 0])
    y = g.add("Rows", x, rows, out=dict(shape=[2, 5], type=type), **custom(gain=3))
    g.add("NEG", y, like=y)
    return g


def pick_rows(x, rows, node):
    gain = np.eye(x.shape[1], dtype=np.float32) * node.options["gain"]
    return mlx().take(x, rows, 0) @ mlx().array(gain)


def rows_kernel():
    return mlx().fast.metal_kernel(
        name="rows",
        input_names=["x", "rows"],
        output_names=["y"],
        source="uint i = thread_position_in_grid.x; y[i] = T(3) * x[rows[i / 5] * 5 + i % 5];",
    )


def why_not(g, function):
    return metal(custom_ops={"Rows": function}).refusal(g.nodes[1])


def test_an_mlx_function_with_two_outputs():
    g = Graph()
    x = g.input([4, 3])
    _, low = g.add("Halve", x, out=[dict(shape=[2, 3])] * 2, **custom())
    g.add("NEG", low)
    high, negated = on_metal(g, delegate=metal(custom_ops={"Halve": lambda x: mlx().split(x, 2)}))
    assert_identical([high, negated], [g.feeds[x][:2], -g.feeds[x][2:]])


def test_one_of_mlxs_own_functions():
    g = Graph()
    g.add("Atan", x := g.input([7]), out=dict(shape=[7]), **custom())
    delegate = metal("float16", custom_ops={"Atan": mlx().arctan})
    assert_close(on_metal(g, delegate=delegate), [np.arctan(g.feeds[x])])


def test_it_gets_the_node_and_comes_before_the_python_operator(forget_registrations):
    depute.register_op("Rows", lambda *_: 1 / 0, shape=lambda node: (2, node.inputs[0].shape[1]))
    interpreter = around().open(delegates=metal(custom_ops={"Rows": pick_rows}), strict=True)
    assert interpreter([[1], [2], [3]]).tolist() == [[-9], [-3]]
    assert owners(interpreter) == ["metal"] * 3


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, rows: x, "gave mlx.core.float32 [3, 5] for mlx.core.float32 [2, 5]"),
        (lambda x, rows: None, "gave a NoneType"),
        (lambda x: x, "TypeError"),
        (lambda x, rows: x[: rows[0].item()], "ValueError: [eval]"),
    ],
)
def test_a_function_that_does_not_fit_is_refused(function, reason):
    assert reason in why_not(around(), function)


def test_a_type_that_it_lacks():
    assert why_not(around("FLOAT64"), pick_rows).endswith("no tensor of FLOAT64")


def test_a_metal_kernel_runs_only_on_metal(forget_registrations):
    depute.register_op("Rows", lambda node, x, rows: 3 * x[rows], shape=lambda node: (2, 5))
    g, delegate = around(), metal(custom_ops={"Rows": rows_kernel()})
    interpreter = g.open(delegates=delegate, strict=True)
    assert_close(g.run(interpreter), g.expected())
    node = interpreter.delegation.nodes[1]
    if mlx().metal.is_available():
        assert node.delegate == "metal"
    else:
        assert node.refusals["metal"].endswith("a Metal kernel, and MLX is not running on Metal")


def test_mlx_accepts_the_call_of_a_metal_kernel():
    """An export records a kernel even where it cannot run."""
    mx, node, recorded = mlx(), around().nodes[1], []
    custom = pytest.importorskip("depute.delegates.metal.custom")
    function = custom.custom_code({node.op: rows_kernel()}, has_metal=True, node=node)
    inputs = mx.zeros((3, 5)), mx.array([2, 0])
    mx.export_function(recorded.append, lambda *inputs: function(*inputs), *inputs)
    (kernel,) = (each for each in recorded if each.get("name") == "CustomKernel")
    assert "y[i] = T(3)" in kernel["arguments"][1]
    assert [output[1:] for output in kernel["outputs"]] == [((2, 5), mx.float32)]


def test_an_array_finds_its_delegate_behind_another():
    class Other(Picky):
        def bind(self, array, buffer):
            raise TypeError("it is not one of mine")

    interpreter = line(1).open(delegates=[Other(taken=()), metal()], strict=True)
    interpreter.bind_buffer(0, mlx().ones((2, 5)))
    interpreter.invoke()
    assert interpreter.get_tensor(1) == pytest.approx(np.full((2, 5), np.tanh(1)))
