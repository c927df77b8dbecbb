"""Resizing, and shapes that depend on values."""

import numpy as np
import pytest

from depute.runtime.execute.executor import REMEMBERED_SHAPES
from tests.support.delegates import Picky, line
from tests.support.graphs import Graph, assert_close, owners


def test_recent_shapes_are_not_prepared_again():
    picky = Picky()
    interpreter = line(1).open(delegates=picky)
    for rows in [1, 2, 1, 2, 1]:
        assert_close([interpreter(np.ones((rows, 5)))], [np.tanh(np.ones((rows, 5), np.float32))])
    assert len(picky.partitions) == 2
    for rows in [*range(3, 3 + REMEMBERED_SHAPES), 1]:
        interpreter(np.ones((rows, 5)))
    assert len(picky.partitions) == 3 + REMEMBERED_SHAPES


def test_a_computed_shape_is_taken_from_the_file_until_it_differs():
    g = Graph(stale=True)
    x, shape = g.input([6]), g.feed(np.int32([2, 3]))
    g.add("TRANSPOSE", g.add("RESHAPE", x, shape, out=dict(shape=[2, 3])), g.constant([1, 0]))
    interpreter = g.open()
    for sizes, owner in [((2, 3), "simd"), ((3, 2), "reference"), ((2, 3), "reference")]:
        assert_close([interpreter(g.feeds[x], sizes)], [g.feeds[x].reshape(sizes).T])
        assert interpreter.get_output_details()[0]["shape"].tolist() == list(sizes[::-1])
        assert owners(interpreter) == ["reference", owner]
    assert "computed at run time" in interpreter.delegation.nodes[1].refusals["simd"]


def test_without_a_hint_in_the_file_runs_show_which_shapes_vary():
    g = Graph(stale=True)
    values, _ = g.add("UNIQUE", g.input([4]), out=[{}, dict(type="INT32")])
    interpreter = g.open(g.add("NEG", g.add("SUM", values, g.constant([0]))))
    assert [interpreter(x) for x in ([1, 1, 2, 2], [1, 2, 3, 4], [5] * 4)] == [-3, -10, -5]
    assert owners(interpreter) == ["reference", "reference", "simd"]


@pytest.mark.parametrize("delegate", ["simd", "reference"])
@pytest.mark.parametrize("op", ["GATHER", "GATHER_ND", "EMBEDDING_LOOKUP"])
@pytest.mark.parametrize("index", [-1, 5, 2**31 - 1, 2**32 + 1, -(2**63)])
def test_an_index_out_of_range_is_an_error_and_drops_no_delegate(delegate, op, index):
    g = Graph()
    table, indices = g.random_constant([5, 3]), g.feed(np.int64([[4], [0]]))
    g.add(op, *((indices, table) if op == "EMBEDDING_LOOKUP" else (table, indices)))
    interpreter = g.open(delegates=delegate)
    with pytest.raises(RuntimeError, match=rf"node 0 \({op}\): an index is out of bounds"):
        interpreter([[4], [index]])
    assert interpreter([[4], [0]]).reshape(2, 3).tolist() == table.data[[4, 0]].tolist()
    assert owners(interpreter) == [delegate]


@pytest.mark.parametrize("delegate", ["simd", "reference"])
@pytest.mark.parametrize("begin", [-1, 4])
def test_a_slice_out_of_range(delegate, begin):
    g = Graph()
    g.add("SLICE", g.input([5]), g.feed(np.int32([begin])), g.constant([2]))
    with pytest.raises(RuntimeError, match="out of bounds"):
        g.run(g.open(delegates=delegate))


def test_bad_values_do_not_end_the_guessing():
    g = Graph(stale=True)
    rows = g.add("RESHAPE", g.input([6]), g.feed(np.int32([2, 3])), out=dict(shape=[2, 3]))
    interpreter = g.open(g.add("GATHER", rows, g.feed(np.int32([0]))))
    with pytest.raises(RuntimeError, match="out of bounds"):
        interpreter(range(6), [2, 3], [2])
    assert interpreter(range(6), [2, 3], [1]).tolist() == [[3, 4, 5]]
    assert owners(interpreter) == ["reference", "simd"]


def test_the_limit_on_memory(monkeypatch):
    monkeypatch.setenv("DEPUTE_MAX_MEMORY", "1 MiB")
    interpreter = line(2).open()
    with pytest.raises(ValueError, match=r"needs .* bytes of memory, and the limit is 1,048,576"):
        interpreter(np.zeros((1000, 1000)))
    assert interpreter(np.zeros((100, 100))).shape == (100, 100)


def test_an_empty_shape_is_a_constant():
    g = Graph()
    g.add("RESHAPE", g.input([1, 1]), g.constant([]))
    interpreter = g.open()
    assert (interpreter([[3]]), owners(interpreter)) == (3, ["simd"])


def test_an_option_that_would_change_the_result_is_not_ignored():
    g = Graph(stale=True)
    g.add("FULLY_CONNECTED", g.input([1, 4]), g.random_constant([2, 4]), quant_spec=(1, 4, 1))
    with pytest.raises(RuntimeError, match="quant_spec is not supported"):
        g.open().allocate_tensors()
