"""Faults that people reported against LiteRT, each as the smallest program of its kind."""

import numpy as np
import pytest

from tests.support.delegates import Picky, line
from tests.support.graphs import Graph, assert_close, owners

DELEGATES = ["simd", "reference"]


@pytest.mark.parametrize("delegate", DELEGATES)
def test_an_output_that_another_node_reads(delegate):
    g = Graph()
    x = g.input([3, 9])
    doubled = g.add("ADD", x, x)
    interpreter = g.open(doubled, g.add("RELU", doubled), delegates=delegate)
    assert_close(g.run(interpreter), [g.feeds[x] * 2, np.maximum(g.feeds[x] * 2, 0)])
    assert set(owners(interpreter)) == {delegate}


@pytest.mark.parametrize("delegate", DELEGATES)
@pytest.mark.parametrize("rank", range(1, 7))
def test_pad_at_any_rank(delegate, rank):
    g = Graph()
    x, amounts = g.input([2, 3, 1, 2, 3, 2][:rank]), [[axis % 2, 1] for axis in range(rank)]
    g.add("PAD", x, g.constant(amounts))
    interpreter = g.open(delegates=delegate)
    assert_close(g.run(interpreter), [np.pad(g.feeds[x], amounts)])
    assert owners(interpreter) == [delegate]


def test_intermediate_tensors_can_be_kept():
    g = line(3)
    interpreter = g.open(experimental_preserve_all_tensors=True)
    g.run(interpreter)
    assert_close([interpreter.get_tensor(1)], [np.tanh(*g.feeds.values())])
    g.run(interpreter := g.open())
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors=True"):
        interpreter.get_tensor(1)


def test_nothing_is_printed(capfd):
    g = line(3)
    g.run(g.open(delegates=Picky({1})))
    assert capfd.readouterr() == ("", "")
