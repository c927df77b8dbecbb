"""Dynamic-range layers: float activations, quantized at run time to meet 8-bit weights."""

import numpy as np

from depute.model import Node, Tensor
from depute.ops.helpers.quantized import dequantize, is_quantized, round_half_away

_F = np.float32


def is_hybrid(x: Tensor, weights: Tensor) -> bool:
    return x.dtype.kind == "f" and is_quantized(weights)


def is_asymmetric(node: Node, x: Tensor, weights: Tensor) -> bool:
    """Whether LiteRT gives the activations a zero point."""
    assert weights.quantization
    if weights.quantization.blocks:
        return True
    if node.op == "CONV_2D":
        scales = weights.quantization.scales
        return bool((scales != scales[0]).any()) or x.shape[3] != weights.shape[3]
    # XNNPACK ignores the option. Exporters that write a scale for each channel count on that.
    if node.op == "FULLY_CONNECTED" and not weights.quantization.per_tensor:
        return True
    return node.options.get("asymmetric_quantize_inputs", True)


def rounded(x: np.ndarray, row: int, asymmetric: bool) -> np.ndarray:
    """`x`, with each `row` neighbours on an 8-bit grid of their own.

    A NaN counts as 0. An infinity leaves its row no grid, and makes all of it NaN.
    """
    rows = np.where(np.isnan(x), 0, x).reshape(-1, row).astype(_F)
    low, high = rows.min(1, keepdims=True, initial=0), rows.max(1, keepdims=True, initial=0)
    span = high - low if asymmetric else np.maximum(high, -low)
    span = np.where(span > 0, span, _F(1)) + span * 0
    scale = span / _F(255 if asymmetric else 127)
    inverse = _F(1) / scale if asymmetric else _F(127) / span
    zero = round_half_away(_F(-128) - low / scale).astype(_F) if asymmetric else _F(0)
    steps = round_half_away(rows * inverse).clip(-128 - zero, 127 - zero)
    return (steps * scale).reshape(x.shape)


def real_weights(weights: Tensor, values: np.ndarray) -> np.ndarray:
    if weights.type == "UINT8" and weights.quantization:  # the oldest files call int8 uint8
        return values.view(np.int8) * weights.quantization.scales[0]
    return dequantize(weights, values)
