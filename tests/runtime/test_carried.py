"""An output that becomes the next run's input, as a KV cache does."""

import numpy as np
import pytest

import depute
from depute.delegates import Reference, Simd
from depute.errors import PrepareError
from depute.runtime.delegation.chain import Chain
from depute.runtime.execute.context import Context
from depute.runtime.execute.executor import Executor
from tests.support.delegates import Picky
from tests.support.graphs import Graph


def cache_model(reads_the_old=False):
    g = Graph()
    cache, row, start = g.input([4, 3]), g.input([1, 3]), g.feed(np.int32([0, 0]))
    updated = g.add("DYNAMIC_UPDATE_SLICE", cache, row, start)
    total = g.add("ADD", updated, cache if reads_the_old else updated)
    return g.model(updated, total), updated.index, total.index


def carrying(delegate, reads_the_old=False):
    """(executor, cache, the indices of the two outputs)"""
    model, updated, total = cache_model(reads_the_old)
    executor = Executor(Context(model, Chain([delegate], strict=False)), 0)
    executor.carry(cache := np.zeros((4, 3), np.float32), 0, updated)
    executor.allocate()
    return executor, cache, updated, total


def assert_holds_each_update(executor, cache, total, reads_the_old=False):
    wanted = np.zeros((4, 3), np.float32)
    for position in (2, 0, 2):
        old, wanted[position] = wanted.copy(), wanted[position] + position + 1
        executor.buffers[1][:], executor.buffers[2][0] = wanted[position], position
        executor.invoke()
        np.testing.assert_array_equal(cache, wanted)
        other = old if reads_the_old else wanted
        np.testing.assert_array_equal(executor.buffers[total], wanted + other)


@pytest.mark.parametrize("reads_the_old", [False, True])
@pytest.mark.parametrize("delegate", ["simd", "reference"])
def test_the_cpu_updates_it_in_place_unless_the_old_is_needed(delegate, reads_the_old):
    executor, cache, updated, total = carrying(delegate, reads_the_old)
    assert {node.delegate for node in executor.plan.delegation().nodes} == {delegate}
    assert (executor.buffers[updated] is cache) != reads_the_old
    assert_holds_each_update(executor, cache, total, reads_the_old)


@pytest.mark.parametrize("good_runs", [0, 1])
@pytest.mark.parametrize("taken", [{0}, {1}, {0, 1}])
def test_a_delegate_that_spoils_its_outputs_and_fails_leaves_it_whole(taken, good_runs):
    failing = Picky(taken, fails="run", good_runs=good_runs)
    executor, cache, updated, total = carrying(failing)
    with pytest.warns(depute.DelegateWarning, match="fell over"):
        assert_holds_each_update(executor, cache, total)
    assert failing.runs == good_runs + 1
    assert executor.buffers[updated] is cache  # since simd has taken over


@pytest.mark.parametrize("declares", [False, True])
def test_only_a_delegate_that_declares_it_updates_in_place(declares):
    executor, cache, updated, total = carrying(delegate := Picky(updates_in_place=declares))
    assert (executor.buffers[updated] is cache) == declares
    assert_holds_each_update(executor, cache, total)
    assert delegate.runs == 3


@pytest.mark.parametrize("base", [Reference, Simd])
def test_a_subclass_with_its_own_prepare_has_declared_nothing(base):
    class Choosy(base):
        min_nodes = 2

    class Wrapping(base):
        def prepare(self, *arguments):
            return super().prepare(*arguments)

    assert (Choosy.updates_in_place, Wrapping.updates_in_place) == (True, False)


def test_an_array_that_does_not_fit_is_refused():
    model, updated, _ = cache_model()
    executor = Executor(Context(model, Chain([], strict=True)), 0)
    executor.carry(np.zeros((3, 4), np.float32), 0, updated)
    with pytest.raises(PrepareError, match=r"tensor 0 is not float32 \[3, 4\]"):
        executor.allocate()
