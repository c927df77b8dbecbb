import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import depute
from tests.support.delegates import line, random_graph
from tests.support.graphs import Graph, assert_close


@pytest.fixture
def two_by_two():
    g = Graph()
    a, b = g.input([2], name="a"), g.input([2], name="b")
    g.add("SUB", a, b, out=dict(name="gap"))
    g.add("ADD", a, b, out=dict(name="total"))
    return depute.Interpreter(model_content=g.content(signature="main"))


def test_in_order_or_by_name(two_by_two):
    gap, total = two_by_two([5, 7], [1, 1])
    assert (gap.tolist(), total.tolist(), gap.dtype) == ([4, 6], [6, 8], np.float32)
    assert two_by_two([5], b=[1, 2, 3])["gap"].tolist() == [4, 3, 2]
    assert list(dict(two_by_two(b=[1], a=[1]))) == ["gap", "total"]


@pytest.mark.parametrize(
    ("ordered", "named", "cause"),
    [
        ([[1]], {}, "Got 1 inputs"),
        ([[1]] * 3, {}, "Got 3 inputs"),
        ([[1]], dict(a=[1]), "given twice"),
        ([[1]], dict(c=[1]), "no input 'c'"),
        ([[1], ["x"]], {}, "expected type FLOAT32"),
    ],
)
def test_bad_calls(two_by_two, ordered, named, cause):
    with pytest.raises(ValueError, match=cause):
        two_by_two(*ordered, **named)


@pytest.mark.parametrize("value", [[0.5], [300]])
def test_a_quantized_input_takes_only_what_fits_it(value):
    g = Graph("INT8")
    g.add("RELU", g.input([1]))
    with pytest.raises(ValueError, match="expected type INT8"):
        g.open()(value)


def test_strings():
    g = Graph("STRING")
    g.add("GATHER", g.input([2]), g.constant([1]))
    assert g.open()(["a", "é"]).tolist() == ["é".encode()]


def test_a_pickle_needs_no_file_and_keeps_shapes_and_tensors(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(line(2).content())
    original = depute.Interpreter(path, delegates="reference")
    wanted, pickled = original(np.ones((3, 1))), pickle.dumps(original)
    path.unlink()
    copy = pickle.loads(pickled)
    copy.invoke()
    assert_close([copy.get_tensor(2)], [wanted])
    assert copy.delegation == original.delegation


@pytest.mark.parametrize("runs", [1, 3])
@pytest.mark.parametrize("stored", [dict(shape=[]), dict(shape=[1, 1], shape_signature=(-1, 1))])
def test_a_pickle_keeps_an_output_whose_shape_depends_on_values(stored, runs):
    g = Graph()
    g.add("WHERE", g.feed(np.array([True, False, True])), out=dict(type="INT64", **stored))
    original = g.open()
    for _ in range(runs):
        g.run(original)
    copy = pickle.loads(pickle.dumps(original))
    assert copy.get_tensor(1).tolist() == [[0], [2]]
    assert copy([False, True, False]).tolist() == [[1]]


def test_interpreters_in_threads_are_independent():
    def work(seed):
        g, outputs = random_graph(seed)
        interpreter, wanted = g.open(*outputs, strict=True), g.expected(*outputs)
        for _ in range(30):
            assert_close(g.run(interpreter), wanted)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_invoke_releases_the_gil():
    """Another thread catches the output half written, which takes it running during the kernel."""
    g = Graph()
    x = g.input([1500, 512])
    y = g.add("FULLY_CONNECTED", x, g.random_constant([64, 512]))
    g.run(interpreter := g.open())
    output, seen = interpreter.tensor(y.index)(), threading.Event()

    def keep_running():
        for _ in range(2000):
            output[[0, -1]] = np.nan
            interpreter.invoke()
            if seen.is_set():
                return

    (worker := threading.Thread(target=keep_running)).start()
    while worker.is_alive():
        if np.isnan(output[[0, -1], 0]).tolist() == [False, True]:
            seen.set()
    assert seen.is_set()


def test_load_delegate_fails_as_programs_expect():
    with pytest.raises(ValueError, match=r"Failed to load delegate from libedgetpu\.so\.1"):
        depute.load_delegate("libedgetpu.so.1")
