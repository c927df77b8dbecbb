"""Spectra."""

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.checks import describe, integers, require, require_type
from depute.ops.registry import operator


def _rfft2d_shape(node: Node, x: Tensor, length: Tensor) -> Shape:
    require_type(x, "FLOAT32")
    require_type(node.outputs[0], "COMPLEX64")
    require(len(x.shape) >= 2, f"expected rank 2 or more, got {describe(x)}")
    height, width = integers(length, "length", 2)
    require(min(height, width) > 0, "its length must be positive")
    return (*x.shape[:-2], height, width // 2 + 1)


@operator("RFFT2D", shape=_rfft2d_shape)
def rfft2d(node: Node, x: np.ndarray, length: np.ndarray) -> np.ndarray:
    return np.fft.rfft2(x.astype(np.float64), length.ravel().tolist(), axes=(-2, -1))


def _complex_abs_shape(node: Node, x: Tensor) -> Shape:
    require_type(x, "COMPLEX64", "COMPLEX128")
    require_type(node.outputs[0], "FLOAT32" if x.type == "COMPLEX64" else "FLOAT64")
    return x.shape


@operator("COMPLEX_ABS", shape=_complex_abs_shape)
def complex_abs(node: Node, x: np.ndarray) -> np.ndarray:
    return np.abs(x)
