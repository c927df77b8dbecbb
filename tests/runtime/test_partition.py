import numpy as np
import pytest

from tests.support.delegates import Picky, line, random_graph
from tests.support.graphs import Graph, assert_close, owners


def some_nodes(g):
    share = g.rng.random()
    return {node.index for node in g.nodes if g.rng.random() < share}


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_with_random_refusals_match_reference(seed):
    g, outputs = random_graph(seed)
    first = Picky(some_nodes(g), "first", max_partitions=g.pick(None, 1, 2))
    second = Picky(some_nodes(g), "second", min_nodes=g.pick(1, 2))
    interpreter = g.open(*outputs, delegates=[first, second], strict=True)
    for _ in range(2):  # the second run meets memory that the first has used
        assert_close(g.run(interpreter), g.expected(*outputs), g)
    for delegate in (first, second):
        given = {index for partition in delegate.partitions for index in partition}
        assert given <= delegate.taken
        assert given == {i for i, name in enumerate(owners(interpreter)) if name == delegate.name}
    for node in interpreter.delegation.nodes:
        asked = ["first", "second", "simd"]
        assert list(node.refusals) == asked[: asked.index(node.delegate)]


@pytest.mark.parametrize("type", ["INT8", "UINT8"])
@pytest.mark.parametrize("seed", range(10))
def test_quantized_graphs_are_exact_wherever_they_are_split(type, seed):
    g, outputs = random_graph(seed, type)
    delegates = [Picky(some_nodes(g), "first"), Picky(some_nodes(g), "second"), "reference"]
    assert_close(g.run(g.open(*outputs, delegates=delegates)), g.expected(*outputs), g, steps=0)


@pytest.mark.parametrize("seed", range(40))
def test_there_are_no_more_partitions_than_some_path_forces(seed):
    g, outputs = random_graph(seed)
    picky, entries, inside = Picky(some_nodes(g)), {}, set()
    for node in g.nodes:  # the most times that any path enters the delegate
        taken = node.index in picky.taken
        most = max(entries.get(t, 0) + (taken and t not in inside) for t in node.inputs)
        entries[node.outputs[0]] = most
        inside.update(node.outputs if taken else ())
    g.open(*outputs, delegates=[picky, "reference"]).allocate_tensors()
    assert len(picky.partitions) == max(entries.values())


def test_nodes_that_are_not_neighbours_share_a_partition():
    g = Graph()
    a = b = g.input([4])
    for _ in range(3):
        a, b = g.add("TANH", a), g.add("ABS", b)
    picky = Picky({0, 2, 4})
    g.open(delegates=picky).allocate_tensors()
    assert picky.partitions == [[0, 2, 4]]


@pytest.mark.parametrize(
    ("limits", "partitions"),
    [
        (dict(max_partitions=1), [[2, 3, 4]]),
        (dict(max_partitions=0), []),
        (dict(min_nodes=2), [[2, 3, 4], [6, 7]]),
    ],
)
def test_limits(limits, partitions):
    picky = Picky({0, 2, 3, 4, 6, 7}, **limits)
    interpreter = line(8).open(delegates=picky)
    first = interpreter.delegation.nodes[0]
    assert picky.partitions == partitions
    assert first.delegate == "simd" and next(iter(limits)) in first.refusals["picky"]


def test_a_partition_cannot_write_to_its_inputs():
    class Scribbler(Picky):
        def prepare(self, partition, inputs, outputs):
            return lambda: inputs[0].fill(0)

    g = line(1)
    with pytest.warns(RuntimeWarning, match="read-only"):
        (found,) = g.run(g.open(delegates=Scribbler()))
    np.testing.assert_allclose(found, np.tanh(*g.feeds.values()), rtol=1e-5)
