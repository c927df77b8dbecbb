"""Every operator that `simd` takes, in a library, both on its own and inside stock LiteRT."""

import zlib

import numpy as np
import pytest

from depute.delegates.simd import isa
from tests.delegates.test_conformance import TAKEN
from tests.support import instruction_sets
from tests.support.cases import CASES
from tests.support.graphs import Graph, assert_close, owners
from tests.support.libraries import InLiteRT, Net, built, only

pytestmark = pytest.mark.slow

LAYERS = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL"
GROUPS = 6


def side_by_side(cases, seed):
    """One graph with an instance of each case, since each library takes seconds to build."""
    g = Graph(stale=True)
    for number, (op, type) in enumerate(cases):
        (g.type, _, g.variant), g.stale = type.partition("/"), True
        g.rng = np.random.default_rng([zlib.crc32(f"{op} {type}".encode()), seed, number])
        CASES[op, type](g)
    return g


def check(g, folder):
    assert set(owners(g.open())) == {"simd"}
    wanted, path = g.runs(g.open(delegates="reference")), built(folder, g.content())
    for threads in (1, 3):
        net = Net(path, wanted[: len(wanted) // 2], threads)
        assert_close(net.runs(g), wanted)
        app = InLiteRT(path, g.content(), threads)
        assert_close(g.runs(app.interpreter), wanted)
        assert app.nodes_taken == len(g.nodes)
    return net


@pytest.mark.parametrize("group", range(GROUPS))
def test_each_operator(group, tmp_path, monkeypatch, request):
    instruction_sets.share_everything(monkeypatch)
    for seed in range(request.config.getoption("--effort")):
        check(side_by_side(TAKEN[group::GROUPS], seed), tmp_path)


@pytest.mark.parametrize("kind", isa.available()[1:], ids=lambda kind: kind.name)
def test_each_instruction_set_packs_its_own_way(kind, tmp_path, monkeypatch, request):
    only(monkeypatch, kind)
    for seed in range(request.config.getoption("--effort")):
        g = side_by_side([case for case in TAKEN if case[0] in LAYERS], 100 + seed)
        g.stale = True
        for g.type, g.variant in [("FLOAT32", ""), ("INT8", ""), ("UINT8", "")]:
            x = g.input([1, 20, 20, 48])  # large enough for Winograd's method
            g.add("CONV_2D", x, *g.parameters(x, [56, 3, 3, 48]), stride_w=1, stride_h=1)
        assert check(g, tmp_path).instruction_set == kind.name
