"""Hashes of a subgraph, which `native/fingerprint.h` computes again from LiteRT's structures."""

from collections.abc import Iterable, Sequence

import numpy as np
from xxhash import xxh64_intdigest

from depute.delegates.simd.native.digest import raw
from depute.library.graphs import options
from depute.model import Node, Subgraph, Tensor
from depute.model.schema import OPERATORS

_AFFINE, _BLOCKWISE = 1, 2


def of_lists(lists: Iterable[Sequence[int] | np.ndarray], seed: int = 0) -> int:
    for values in lists:
        seed = xxh64_intdigest(np.array(values).astype(np.int32).tobytes(), seed)
    return seed


def of_structure(subgraph: Subgraph) -> int:
    """The operators, and which tensors they read and write."""
    seed = of_lists([range(len(subgraph.nodes))])
    for node in subgraph.nodes:
        code = OPERATORS.index(node.op if node.custom_options is None else "CUSTOM")
        groups = node.operands, node.outputs, node.intermediates
        seed = of_lists([[code], *([t.index if t else -1 for t in each] for each in groups)], seed)
        if node.custom_options is not None:
            seed = xxh64_intdigest(node.custom_options, xxh64_intdigest(node.op.encode(), seed))
    return seed


def options_recipe(nodes: Iterable[Node]) -> list[int]:
    """The number of fields, and for each the step to its node and what it has to hold."""
    rows = np.array([(n.index, *field) for n in nodes for field in options.fields(n)], np.int64)
    return _recipe(rows.reshape(-1, 5))


def of_tensors(tensors: Sequence[Tensor]) -> tuple[int, list[int]]:
    """Returns the hash and its recipe. Only the shapes of constants count."""
    result, rows = 0, []
    for tensor in tensors:
        size = -1 if tensor.data is None else tensor.data.nbytes
        rows.append((tensor.index, size))
        result = _of_tensor(result, tensor, size)
    return result, _recipe(np.array(rows, np.int64).reshape(-1, 2))


def _recipe(rows: np.ndarray) -> list[int]:
    rows[:, 0] = np.diff(rows[:, 0], prepend=0)
    return [len(rows), *rows.ravel().tolist()]


def _of_tensor(seed: int, tensor: Tensor, size: int) -> int:
    grid, sparsity = tensor.quantization, tensor.sparsity
    kind = 0 if not grid else _BLOCKWISE if grid.blocks else _AFFINE
    lists: list = [(options.type_code(tensor.type), tensor.is_variable, kind)]
    if grid and (blocks := grid.blocks):
        lists.append((blocks.scales, blocks.zero_points, blocks.size))
    elif grid:
        zeros = grid.zero_points
        zeros = zeros[:1] if (zeros == zeros[0]).all() else zeros
        lists += grid.scales.view(np.int32), zeros, [grid.axis] * (len(grid.scales) > 1)
    if size >= 0:
        lists.append(tensor.shape)
    if sparsity:
        lists += sparsity.traversal_order, sparsity.block_map
        for level in sparsity.levels:
            lists += (
                [level.size],
                *(() if x is None else x for x in (level.segments, level.indices)),
            )
    seed = of_lists(lists, seed)
    return (
        xxh64_intdigest(raw(tensor.data).data, seed) if tensor.data is not None and size else seed
    )
