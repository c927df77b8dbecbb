from dataclasses import replace

import numpy as np
import pytest

from depute.model.graph import SparseLevel, Sparsity
from tests.support.graphs import Graph
from tests.support.peer import litert


def compressed(dense, block):
    """Rows of blocks, each `block` wide."""
    blocks = dense.reshape(len(dense), -1, block)
    present = blocks.any(2)
    segments = np.cumsum([0, *present.sum(1)])
    rows = SparseLevel(len(dense)), SparseLevel(0, segments, present.nonzero()[1])
    if block == 1:
        return blocks[present].ravel(), Sparsity((0, 1), (), rows)
    return blocks[present].ravel(), Sparsity((0, 1, 2), (1,), (*rows, SparseLevel(block)))


def densifying(dense, values, sparsity):
    g = Graph()
    sparse = g.tensor(dense.shape, data=values, sparsity=sparsity)
    g.add("ADD", g.feed(np.zeros_like(dense)), g.add("DENSIFY", sparse))
    return g


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_weights(block):
    rng = np.random.default_rng(block)
    dense = np.float32(rng.normal(size=(6, 16)) * (rng.random((6, 4)) < 0.4).repeat(4, 1))
    g = densifying(dense, *compressed(dense, block))
    np.testing.assert_array_equal(g.expected()[0], dense)
    np.testing.assert_array_equal(g.run(litert(g.content()))[0], dense)


def test_an_index_out_of_range():
    dense = np.eye(4, dtype=np.float32)
    values, sparsity = compressed(dense, 1)
    rows, columns = sparsity.levels
    damaged = replace(sparsity, levels=(rows, replace(columns, indices=columns.indices + 1)))
    with pytest.raises(ValueError, match="an index of a sparse tensor"):
        densifying(dense, values, damaged).expected()
