"""What layers with weights share: which types go together, and how sums become outputs."""

import numpy as np

from depute.model import Node, Tensor
from depute.ops.checks import (
    describe,
    require,
    require_activation,
    require_quantization,
    require_real,
    require_type,
)
from depute.ops.quantized import (
    activate,
    centred,
    finish,
    is_quantized,
    rescale,
    round_half_away,
    scale_of,
)


def check_layer(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None, axis: int) -> None:
    """`axis` is that of the output channels in the weights."""
    require_real(x, node.outputs[0])
    require_activation(node)
    require(weights.size > 0, "its weights are empty")
    if x.type == "FLOAT32":
        require(not is_quantized(weights), "dynamic-range (hybrid) weights are not supported")
        require_type(weights, "FLOAT32")
    else:
        require_type(weights, "UINT8" if x.type == "UINT8" else "INT8")
        require_quantization(weights, per_channel=True)
        assert weights.quantization
        along = weights.quantization.per_tensor or weights.quantization.axis == axis
        require(along, "the scales of its weights are not along the output channels")
    if bias:
        require_type(bias, *(["FLOAT32"] if x.type == "FLOAT32" else ["INT32", "INT64"]))
        channels = weights.shape[axis]
        require(bias.size == channels, f"it has {channels} channels but a bias of {describe(bias)}")


def factor(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    """An operand, ready to multiply. Integers are exact in float64, which has a fast matmul."""
    return centred(tensor, values).astype(np.float64) if is_quantized(tensor) else values


def layer_output(
    node: Node, x: Tensor, weights: Tensor, sums: np.ndarray, bias: np.ndarray | None
) -> np.ndarray:
    if bias is not None:
        sums = sums + bias.ravel()
    if not is_quantized(x):
        return activate(node, sums)
    assert weights.quantization
    scales = weights.quantization.scales
    # LiteRT's convolutions round twice, in fixed point, unless their sums outgrow 32 bits.
    if node.op == "FULLY_CONNECTED" or x.type == "INT16":
        real = scale_of(x) * scales.astype(np.float64) / scale_of(node.outputs[0])
        return finish(node, round_half_away(sums * real))
    # It multiplies the scales of legacy ones in float32.
    product = scale_of(x) * (scales if x.type == "UINT8" else scales.astype(np.float64))
    return finish(node, rescale(sums, product.astype(np.float64) / scale_of(node.outputs[0])))
