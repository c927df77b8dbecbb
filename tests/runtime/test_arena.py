from itertools import combinations

import numpy as np
import pytest

from depute.runtime import arena


@pytest.mark.parametrize("seed", range(20))
def test_blocks_that_are_alive_together_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    blocks = [arena.Block(rng.integers(1, 999), *sorted(rng.integers(0, 30, 2))) for _ in range(40)]
    arrays = arena.allocate(blocks)
    assert [(a.size, a.ctypes.data % 64) for a in arrays] == [(block.size, 0) for block in blocks]
    for (a, first), (b, second) in combinations(zip(blocks, arrays, strict=True), 2):
        assert a.last < b.first or b.last < a.first or not np.shares_memory(first, second)


def test_a_chain_needs_room_for_two():
    assert set(arena.plan([arena.Block(640, step, step + 1) for step in range(50)])) == {0, 640}
