"""Expands a sparse constant."""

import numpy as np

from depute.errors import ModelError
from depute.model.graph import Shape, Sparsity


def densify(values: np.ndarray, shape: Shape, sparsity: Sparsity) -> np.ndarray:
    """Levels are stored in traversal order. Dimensions past the rank are those inside a block."""
    order, blocked, rank = sparsity.traversal_order, sparsity.block_map, len(shape)
    _require(sorted(order) == list(range(rank + len(blocked))), "the traversal order")
    _require(len(sparsity.levels) == len(order), "the number of levels")
    _require(len(set(blocked) & set(range(rank))) == len(blocked), "the block map")
    extents = list(shape)
    for i, axis in enumerate(blocked):
        block = sparsity.levels[order.index(rank + i)].size
        _require(block > 0 and shape[axis] % block == 0, "a block size")
        extents[axis] //= block
        extents.append(block)

    coordinates: dict[int, np.ndarray] = {}
    count = 1
    for dimension, level in zip(order, sparsity.levels, strict=True):
        if level.segments is None or level.indices is None:
            _require(level.size == extents[dimension], "a dense size")
            children, here = np.full(count, level.size), np.tile(np.arange(level.size), count)
        else:
            children = np.diff(level.segments.astype(np.int64))
            here = level.indices.astype(np.int64)
            _require(len(children) == count and bool((children >= 0).all()), "the segments")
            _require(children.sum() == len(here), "the number of indices")
            _require(bool(((here >= 0) & (here < extents[dimension])).all()), "an index")
        coordinates = {d: np.repeat(c, children) for d, c in coordinates.items()}
        coordinates[dimension], count = here, len(here)

    _require(count <= len(values), "the number of values")
    for i, axis in enumerate(blocked):
        coordinates[axis] = coordinates[axis] * extents[rank + i] + coordinates[rank + i]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(coordinates[axis] for axis in range(rank))] = values[:count]
    return dense


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ModelError(f"{what} of a sparse tensor does not fit its shape")
