"""Which operators stay in float32, even when float16 is asked for."""

from collections.abc import Iterator, Sequence

import numpy as np

from depute.delegates.coreml.convert.layers import real_bias
from depute.lower import primitives as p
from depute.lower.expression import Apply, Const, Convert, Expr, walk
from depute.model import Tensor
from depute.ops.helpers.quantized import is_quantized

_LARGEST = float(np.finfo(np.float16).max)
# Below this, float16 holds a scale to fewer than 8 bits.
_LEAST_SCALE = 2.0**-16
_ROUNDINGS = "round", "rint", "floor"


def needs_float32(primitives: Sequence[p.Primitive]) -> bool:
    return any(any(_obstacles(primitive)) for primitive in p.with_bodies(primitives))


def _fits_float16(tensor: Tensor) -> bool:
    if tensor.type == "INT16":
        return False
    if tensor.quantization and is_quantized(tensor):
        return _LEAST_SCALE <= tensor.quantization.scales.max() <= _LARGEST / 256
    return tensor.data is None or tensor.dtype.kind != "f" or not _overflows(tensor.data)


def _obstacles(primitive: p.Primitive) -> Iterator[bool]:
    yield not all(map(_fits_float16, (primitive.output, *primitive.reads())))
    if isinstance(primitive, p.Copy):
        yield _overflows(primitive.fill or 0)
    if isinstance(primitive, p.Computed):
        yield any(map(_needs_more_bits, walk(primitive.epilogue)))
    if isinstance(primitive, p.Weighted):
        bias = real_bias(primitive)
        yield not _fits_float16(primitive.weights) or (bias is not None and _overflows(bias))


def _needs_more_bits(node: Expr) -> bool:
    """Rounding, as a dynamic-range layer does, and converting integers have to be exact."""
    if isinstance(node, Const):
        return node.type == "FLOAT32" and _overflows(node.value)
    return isinstance(node, Convert) or (isinstance(node, Apply) and node.function in _ROUNDINGS)


def _overflows(values: np.ndarray | float) -> bool:
    sizes = np.abs(values)
    return bool(((sizes > _LARGEST) & (sizes < np.inf)).any())
