"""Constants as MLX arrays, made once for all of a delegate's partitions and input shapes."""

from collections.abc import Callable, Hashable
from weakref import WeakKeyDictionary

import mlx.core as mx
import numpy as np

from depute.delegates.metal.arithmetic import LARGEST_HALF, as_operand
from depute.lower import Unsupported
from depute.lower import primitives as p
from depute.lower.builder import constant_values
from depute.model import Tensor
from depute.ops.helpers.quantized import limits_of, zero_of

# float32 holds every integer up to this.
_EXACT = 2**24
# Each part is a convolution or a matrix product.
MAX_PARTS = 1024
# How many weights may share a scale in `mx.quantized_matmul`.
GROUP_SIZES = 32, 64, 128
# Below this, even the largest of a layer's weights would lose bits in float16.
_LEAST_HALF = 2**-14


class Constants:
    def __init__(self) -> None:
        self._made = WeakKeyDictionary[Tensor, dict[Hashable, mx.array]]()

    def of(self, tensor: Tensor, form: Hashable, make: Callable[[], np.ndarray]) -> mx.array:
        forms = self._made.setdefault(tensor, {})
        if form not in forms:
            forms[form] = mx.array(np.asarray(make(), order="C"))
        return as_operand(forms[form])


def filters(layer: p.Weighted) -> np.ndarray:
    """[channels, height, width, depth] in float32. Of quantized weights, these are the steps."""
    values, grid = constant_values(layer.weights), layer.weights.quantization
    if isinstance(layer, p.Depthwise):
        values = values.transpose(3, 1, 2, 0)
    elif isinstance(layer, p.MatMul):
        values = values[:, None, None, :]
    if values.dtype == np.float32:
        return values
    assert grid
    return values.astype(np.float32) - grid.zero_points.astype(np.float32).reshape(-1, 1, 1, 1)


def fits_halves(weights: Tensor) -> bool:
    values = constant_values(weights)
    return _LEAST_HALF <= float(max(values.max(), -values.min())) <= LARGEST_HALF


def exact_parts(layer: p.Weighted) -> list[slice]:
    """Parts of a quantized layer's depth, in each of which no input can make a sum inexact."""
    x, shape = layer.input, layer.weights.shape
    is_depthwise = isinstance(layer, p.Depthwise)
    depth = size = 1 if is_depthwise else shape[-1]
    reach = 255 if x.type == "INT16" else max(abs(n - zero_of(x)) for n in limits_of(x.dtype))
    terms = layer.weights.size // shape[-is_depthwise]
    if reach * 255 * terms > _EXACT:
        loads = np.abs(filters(layer)).sum((1, 2), np.float64) * reach
        while np.add.reduceat(loads, range(0, depth, size), 1).max() > _EXACT:
            if size == 1 or depth > size // 2 * MAX_PARTS:
                raise Unsupported("its sums are too long to be exact in float32")
            size = 1 << (size - 1).bit_length() - 1  # MLX's kernels favour powers of two
    return [slice(start, min(start + size, depth)) for start in range(0, depth, size)]
