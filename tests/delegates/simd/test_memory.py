import os

import pytest

import depute
from depute.model import file
from depute.runtime import arena
from tests.support.graphs import Graph


def wide_layers():
    g, window = Graph(), dict(padding="SAME", stride_h=1, stride_w=1)
    x = g.input([1, 7, 7, 1000])
    for _ in range(3):
        x = g.add("CONV_2D", x, *g.parameters(x, [1000, 1, 1, 1000]), **window)
        weights = g.parameters(x, [1, 3, 3, 1000], axis=3)
        x = g.add("DEPTHWISE_CONV_2D", x, *weights, depth_multiplier=1, **window)
    return g


def test_shapes_and_interpreters_share_one_copy_of_the_weights(monkeypatch):
    g, sizes, in_a_row = wide_layers(), [], arena.in_a_row
    monkeypatch.setattr(arena, "in_a_row", lambda each: sizes.extend(each) or in_a_row(each))
    first, second = g.open(strict=True), g.open(strict=True, num_threads=2)
    for side in (7, 22, 1):
        first.resize_tensor_input(0, [1, side, side, 1000])
        first.allocate_tensors()
    second.allocate_tensors()
    weights = sum(t.nbytes for t in g.tensors if t.data is not None and len(t.shape) > 1)
    assert weights <= sum(sizes) < 1.05 * weights


@pytest.mark.skipif(not os.path.exists("/proc/self/smaps"), reason="needs Linux")
def test_the_files_pages_are_given_back(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "LARGEST_COPIED", 0)
    g, path = wide_layers(), tmp_path / "model.tflite"
    path.write_bytes(g.content())
    interpreter = depute.Interpreter(path, strict=True)
    g.run(interpreter)
    with open("/proc/self/smaps") as maps:
        resident = int(maps.read().partition(str(path))[2].partition("Rss:")[2].split()[0]) << 10
    assert resident < path.stat().st_size / 10
