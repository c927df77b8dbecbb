"""Attention as MLX's `scaled_dot_product_attention`, in float32."""

import math
from collections.abc import Callable, Sequence

import mlx.core as mx

from depute.lower import primitives as p
from depute.model import Tensor


def takes(primitives: Sequence[p.Primitive]) -> bool:
    """MLX's kernel has no cap, and cannot put a number in a score's place."""
    layer = primitives[-1]
    assert isinstance(layer, p.Attention)
    return layer.cap is None and not (layer.masking and layer.masking.replaces)


def attend(layer: p.Attention, exact: Callable[[Tensor], mx.array]) -> mx.array:
    """Rows that share their keys and values are MLX's queries. The other rows are its heads."""
    rank, shared = len(layer.results.shape) - 1, layer.shared_axes
    heads = [axis for axis in range(rank) if axis not in shared]

    def array(operand: p.Operand, *groups: Sequence[int]) -> mx.array:
        """With a batch of one, and an axis for each group of the operand's axes."""
        view = operand.transposed([axis for group in groups for axis in group])
        sizes = (math.prod(operand.shape[axis] for axis in group) for group in groups)
        return mx.as_strided(exact(view.tensor), view.shape, view.strides).reshape(1, *sizes)

    mask = None
    if layer.masking:
        amounts = layer.masking.amounts
        by_head = heads if any(amounts.strides[axis] for axis in heads) else []
        mask = array(amounts, by_head, shared, [rank])
    queries = array(layer.queries, heads, shared, [rank])
    keys, values = (array(x, heads, [rank], [rank + 1]) for x in (layer.keys, layer.values))
    found = mx.fast.scaled_dot_product_attention(
        queries, keys, values, scale=layer.scale, mask=mask
    )
    results = layer.results.transposed([*heads, *shared, rank])
    order = sorted(range(rank + 1), key=lambda axis: -results.strides[axis])
    return found.reshape(results.shape).transpose(order).reshape(layer.output.shape)
