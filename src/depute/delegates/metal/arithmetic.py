"""Elementwise operations. All go through `each`, which decides whether MLX may fuse them."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

LARGEST_HALF = 65504.0
DTYPES = {
    "FLOAT32": mx.float32,
    "INT8": mx.int8,
    "UINT8": mx.uint8,
    "INT16": mx.int16,
    "INT32": mx.int32,
    "INT64": mx.int64,
    "BOOL": mx.bool_,
}


def may_fuse() -> bool:
    """On the CPU, MLX would run g++ for each fused kernel, and load it from a shared folder."""
    return mx.default_device().type != mx.cpu


def each(function: Callable[..., Any], *arguments: mx.array | float) -> mx.array:
    """Plain numbers take the type of the last array."""
    dtype = next(a.dtype for a in reversed(arguments) if isinstance(a, mx.array))
    arrays = [a if isinstance(a, mx.array) else number(a, dtype) for a in arguments]
    if not may_fuse():
        arrays = [opaque(array) for array in mx.broadcast_arrays(*arrays)]
    return function(*arrays)


def number(value: float, dtype: mx.Dtype) -> mx.array:
    if dtype in (mx.float32, mx.float16):
        return uploaded(np.array(value, np.float32 if dtype == mx.float32 else np.float16))
    return uploaded(np.array(value, str(dtype).removeprefix("mlx.core.")))


def uploaded(values: np.ndarray) -> mx.array:
    return as_operand(mx.array(values))


def as_operand(constant: mx.array) -> mx.array:
    """MLX would write a lone number into a kernel's source, with only seven digits.

    As an operand it stays exact, and layers that differ only in their scales share a kernel.
    """
    return opaque(constant) if constant.size == 1 else constant


def cast(x: mx.array, dtype: mx.Dtype) -> mx.array:
    """What is too large for float16 becomes the largest that it has."""
    if x.dtype == dtype:
        return x
    x = clip(x, -LARGEST_HALF, LARGEST_HALF) if dtype == mx.float16 else x
    return each(lambda values: values.astype(dtype), x)


def clip(x: mx.array, low: mx.array | float, high: mx.array | float) -> mx.array:
    return each(mx.minimum, each(mx.maximum, x, low), high)


def plus(x: mx.array, term: float) -> mx.array:
    return each(mx.add, x, term) if term else x


def times(x: mx.array, factor: float) -> mx.array:
    return x if factor == 1 else each(mx.multiply, x, factor)


def opaque(x: mx.array) -> mx.array:
    """The same values, without a copy, behind an operation that `mx.compile` leaves alone."""
    return mx.depends(x, [])
