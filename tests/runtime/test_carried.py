"""An output that becomes the next run's input, as a KV cache does."""

import numpy as np
import pytest

import depute
from depute.errors import PrepareError
from depute.runtime.chain import Chain
from depute.runtime.context import Context
from depute.runtime.executor import Executor
from tests.support.graphs import Graph


def cache_model(reads_the_old=False):
    g = Graph()
    cache, row, start = g.input([4, 3]), g.input([1, 3]), g.feed(np.int32([0, 0]))
    updated = g.add("DYNAMIC_UPDATE_SLICE", cache, row, start)
    total = g.add("ADD", updated, cache if reads_the_old else updated)
    return g.model(updated, total), updated.index, total.index


class FailsOnce(depute.Delegate):
    name = "fails"

    def refusal(self, node):
        return None if node.op == "ADD" else "it takes only ADD"

    def prepare(self, partition, inputs, outputs):
        return lambda: 1 / 0


@pytest.mark.filterwarnings("ignore::depute.DelegateWarning")
@pytest.mark.parametrize("reads_the_old", [False, True])
@pytest.mark.parametrize("delegate", ["simd", "reference", FailsOnce])
def test_the_array_holds_each_update(delegate, reads_the_old):
    model, updated, total = cache_model(reads_the_old)
    executor = Executor(Context(model, Chain([delegate], strict=False)), 0)
    cache, wanted = np.zeros((4, 3), np.float32), np.zeros((4, 3), np.float32)
    executor.carry(cache, 0, updated)
    executor.allocate()
    assert (executor.buffers[updated] is cache) != reads_the_old
    for position in (2, 0, 2):
        old, wanted[position] = wanted.copy(), wanted[position] + position + 1
        executor.buffers[1][:], executor.buffers[2][0] = wanted[position], position
        executor.invoke()
        np.testing.assert_array_equal(cache, wanted)
        other = old if reads_the_old else wanted
        np.testing.assert_array_equal(executor.buffers[total], wanted + other)


def test_an_array_that_does_not_fit_is_refused():
    model, updated, _ = cache_model()
    executor = Executor(Context(model, Chain([], strict=True)), 0)
    executor.carry(np.zeros((3, 4), np.float32), 0, updated)
    with pytest.raises(PrepareError, match=r"tensor 0 is not float32 \[3, 4\]"):
        executor.allocate()
