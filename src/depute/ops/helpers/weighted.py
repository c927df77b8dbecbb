"""What layers with weights share: which types go together, and how sums become outputs."""

import numpy as np

from depute.model import Node, Tensor
from depute.ops.helpers import hybrid
from depute.ops.helpers.checks import (
    FLOATS,
    INDICES,
    QUANTIZED,
    describe,
    require,
    require_activation,
    require_quantization,
    require_real,
    require_type,
)
from depute.ops.helpers.quantized import (
    activate,
    centred,
    finish,
    is_quantized,
    narrowed,
    rescale,
    rescale_wide,
    round_half_away,
    scale_of,
)


def check_layer(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None, axis: int) -> None:
    """`axis` is that of the output channels in the weights."""
    require_real(x)
    require_real(node.outputs[0])
    require_type(node.outputs[0], *(FLOATS if x.type in FLOATS else QUANTIZED))
    require_activation(node)
    require(weights.size > 0, "its weights are empty")
    check_weights(x, weights, axis)
    if bias:
        require_type(bias, *(FLOATS if x.type in FLOATS else INDICES))
        channels = weights.shape[axis]
        require(bias.size == channels, f"it has {channels} channels but a bias of {describe(bias)}")


def check_weights(x: Tensor, weights: Tensor, axis: int = 0) -> None:
    if x.type in FLOATS and weights.type in FLOATS:
        return
    require_type(weights, "INT8", "UINT8" if x.type in FLOATS else x.type)
    require_quantization(weights, per_channel=True)
    quantization = weights.quantization
    assert quantization
    if quantization.blocks:
        require_type(x, *FLOATS)
    elif not quantization.per_tensor:
        require(quantization.axis == axis, "its weights' scales are not along the output channels")
    if x.type in FLOATS and weights.type == "UINT8":
        require_quantization(weights)


def quantized_row(node: Node, x: Tensor, weights: Tensor) -> int:
    """How many neighbouring inputs of a dynamic-range layer share a scale."""
    return weights.shape[1] if node.op == "FULLY_CONNECTED" else x.size // x.shape[0]


def factors(
    node: Node, x: Tensor, weights: Tensor, values: np.ndarray, w: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Both operands, ready to multiply. Integers are exact in float64, which has a fast matmul."""
    if hybrid.is_hybrid(x, weights):
        row, asymmetric = quantized_row(node, x, weights), hybrid.is_asymmetric(node, x, weights)
        return hybrid.rounded(values, row, asymmetric), hybrid.real_weights(weights, w)
    if not is_quantized(x):
        return values, w
    return centred(x, values).astype(np.float64), centred(weights, w).astype(np.float64)


def layer_output(
    node: Node, x: Tensor, weights: Tensor, sums: np.ndarray, bias: np.ndarray | None
) -> np.ndarray:
    if bias is not None:
        sums = sums + bias.ravel()
    if not is_quantized(x):
        return activate(node, sums)
    real = _output_ratio(node, x, weights)
    if node.op == "FULLY_CONNECTED":
        return finish(node, round_half_away(sums * real))
    return finish(node, (rescale_wide if _has_wide_sums(node, x) else rescale)(sums, real))


def gain(node: Node, x: Tensor, weights: Tensor) -> np.ndarray:
    """By what factor LiteRT misses each channel's real result. That can make a step of 16 bits."""
    real = _output_ratio(node, x, weights)
    if node.op == "FULLY_CONNECTED" or not _has_wide_sums(node, x):
        return np.ones_like(real)
    return np.divide(narrowed(real), real, out=np.ones_like(real), where=real > 0)


def _has_wide_sums(node: Node, x: Tensor) -> bool:
    is_narrowed = node.options.get("quantized_bias_type") == "INT32"
    return x.type == "INT16" and not is_narrowed


def _output_ratio(node: Node, x: Tensor, weights: Tensor) -> np.ndarray:
    """Of a sum's unit to the output's."""
    assert weights.quantization
    return scale_of(x) * weights.quantization.scales.astype(np.float64) / scale_of(node.outputs[0])
