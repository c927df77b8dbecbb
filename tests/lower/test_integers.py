"""LiteRT's fixed-point arithmetic, as the expressions that back ends get."""

import numpy as np
import pytest

from tests.support.graphs import Graph, assert_identical, grid, on_simd
from tests.support.peer import litert


@pytest.mark.parametrize("op", ["EQUAL", "LESS"])
def test_rescaling_sends_ties_away_from_zero(op):
    """Comparisons keep 8 fractional bits, so every other value of the first input is a tie."""
    g, steps = Graph("INT8"), np.arange(-12, 13, dtype=np.int8)
    a, b = g.feed(steps[:, None].copy(), grid(2**-9, 0)), g.feed(steps, grid(2**-8, 0))
    g.add(op, a, b, out=dict(type="BOOL"))
    assert_identical(on_simd(g), g.run(litert(g.content())))
