"""The plans for several input shapes share their memory, since only one runs at a time."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from depute.delegates import Simd
from depute.runtime import arena
from tests.support.delegates import Picky, random_graph
from tests.support.gpus import gpu
from tests.support.graphs import Graph, assert_close, owners

BATCHES = [*range(1020, 1028)]


def wide_inside():
    """For each row, its input, its output and what lies between its nodes are 4 KiB each."""
    g = Graph()
    x = g.input([1, 1024])
    for _ in range(4):
        x = g.add("SOFTMAX", x, beta=1.0)
    return g


@pytest.fixture
def held(monkeypatch):
    """The sizes of the large allocations that are still alive."""
    made, aligned = [], arena.aligned

    def recorded(size):
        memory = aligned(size)
        made.append((size, weakref.ref(memory.base)))
        return memory

    monkeypatch.setattr(arena, "aligned", recorded)
    return lambda: sum(size for size, ref in made if size > 1 << 20 and ref() is not None)


@pytest.mark.parametrize("batches", [BATCHES, BATCHES[::-1]], ids=["growing", "shrinking"])
@pytest.mark.parametrize("elsewhere", [set(), {1, 2}], ids=["whole", "in parts"])
def test_eight_shapes_take_about_the_memory_of_one(held, batches, elsewhere):
    interpreter, sizes = wide_inside().open(delegates=Picky(elsewhere), strict=True), []
    for batch in batches:
        interpreter.resize_tensor_input(0, [batch, 1024])
        interpreter.allocate_tensors()
        sizes.append(held())
    assert owners(interpreter).count("simd") == 4 - len(elsewhere)
    assert 12 << 20 < sizes[-1] < 1.02 * sizes[0]


def batch_of(g, count):
    return [np.concatenate([x * (i + 1) / count for i in range(count)]) for x in g.feeds.values()]


@pytest.mark.parametrize("seed", range(2))
def test_each_shape_is_still_right_and_is_prepared_once(monkeypatch, seed):
    g, outputs = random_graph(seed, size=8)
    plain = g.open(*outputs, delegates="reference")
    wanted = {count: plain(*batch_of(g, count)) for count in (1, 2, 5)}
    monkeypatch.setattr(arena, "LEAST_SHARED", 1)
    interpreter = g.open(*outputs, delegates=(picky := Picky({4})), strict=True)
    for count in (2, 1, 5, 1, 2, 5):
        assert_close(interpreter(*batch_of(g, count)), wanted[count])
    assert len(picky.partitions) == 3 and set(owners(interpreter)) == {"simd", "picky"}


def test_interpreters_in_threads_may_share_one_simd():
    g, simd = wide_inside(), Simd()

    def work(seed):
        x = np.random.default_rng(seed).normal(0, 4, (100 + seed, 1024))
        interpreter, wanted = g.open(delegates=simd, strict=True), g.open(delegates="reference")(x)
        for _ in range(30):
            np.testing.assert_allclose(interpreter(x), wanted, rtol=1e-5)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


def test_shapes_share_the_gpus_buffers_between_layers(monkeypatch):
    g, delegate, made = wide_inside(), gpu(), weakref.WeakSet()
    create = delegate.wgpu_device.create_buffer

    def recorded(**arguments):
        made.add(buffer := create(**arguments))
        return buffer

    monkeypatch.setattr(delegate.wgpu_device, "create_buffer", recorded)
    interpreter, plain = g.open(delegates=delegate, strict=True), g.open(delegates="reference")
    for batch in (5, 4, 7, 6, 5, 4, 7):
        x = g.rng.normal(0, 4, (batch, 1024))
        np.testing.assert_allclose(interpreter(x), plain(x), rtol=1e-4)
    assert set(owners(interpreter)) == {"gpu"}
    # Each shape has an input, an output and one to read it through. Two lie between the layers.
    rows = sorted(buffer.size // 4096 for buffer in made if buffer.size >= 4 * 4096)
    assert rows == sorted([4, 5, 6, 7] * 3 + [7, 7])
