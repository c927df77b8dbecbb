"""Spectra and complex numbers."""

import numpy as np
from numpy import fft  # now, while a fork waits, and not in the first run

from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import custom_option, describe, integers, require, require_type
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
    height, width = length.ravel().tolist()
    rows = fft.rfft(x[..., :height, :].astype(np.float64), width)
    # Audio models have one row, and NumPy would take long to find that it stays as it is.
    return rows if rows.shape[-2] == height == 1 else fft.fft(rows, height, axis=-2)


def _part_shape(node: Node, x: Tensor) -> Shape:
    require_type(x, "COMPLEX64", "COMPLEX128")
    require_type(node.outputs[0], "FLOAT32" if x.type == "COMPLEX64" else "FLOAT64")
    return x.shape


@operator("COMPLEX_ABS", "REAL", "IMAG", shape=_part_shape)
def part(node: Node, x: np.ndarray) -> np.ndarray:
    return np.abs(x) if node.op == "COMPLEX_ABS" else x.real if node.op == "REAL" else x.imag


def _hadamard_shape(node: Node, x: Tensor) -> Shape:
    require_type(x, "FLOAT32")
    require_type(node.outputs[0], "FLOAT32")
    size = int(custom_option(node, "hadamard_size"))
    fits = size > 0 and size.bit_count() == 1 and x.shape and x.shape[-1] % size == 0
    require(fits, f"{size} is not a power of two that divides the rows of {describe(x)}")
    return x.shape


@operator("CUSTOM:aeq.hadamard_rotation", shape=_hadamard_shape)
def hadamard(node: Node, x: np.ndarray) -> np.ndarray:
    size = int(node.options["hadamard_size"])
    for bit in range(size.bit_length() - 1):
        a, b = x.reshape(-1, 2, 1 << bit).swapaxes(0, 1)
        x = np.stack([a + b, a - b], 1)
    return x / size**0.5
