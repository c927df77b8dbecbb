"""The conditions that shape rules are made of. Each raises `PrepareError` with the fact."""

import numpy as np

from depute.errors import PrepareError
from depute.model import Node, Shape, Tensor

QUANTIZED = ("INT8", "UINT8", "INT16")
REAL = ("FLOAT32", *QUANTIZED)
INDICES = ("INT32", "INT64")
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise PrepareError(complaint)


def describe(tensor: Tensor) -> str:
    return f"{tensor.type} {list(tensor.shape)}"


def check_tensor(tensor: Tensor) -> None:
    require(not tensor.is_opaque, f"{tensor.type} tensors are not supported")
    quantization = tensor.quantization
    require(not (quantization and quantization.blocks), "blockwise weights are not supported")


def require_type(tensor: Tensor, *types: str) -> None:
    require(tensor.type in types, f"expected {' or '.join(types)}, got {describe(tensor)}")


def require_rank(tensor: Tensor, rank: int) -> None:
    require(len(tensor.shape) == rank, f"expected rank {rank}, got {describe(tensor)}")


def require_same_type(first: Tensor, *others: Tensor) -> None:
    for other in others:
        require_type(other, first.type)


def require_quantization(tensor: Tensor, per_channel: bool = False) -> None:
    quantization, what = tensor.quantization, f"tensor {tensor.index} ({describe(tensor)})"
    if quantization is None:
        raise PrepareError(f"{what} has no scale and zero point")
    require(per_channel or quantization.per_tensor, f"{what} has a scale for each channel")
    scales, zero_points, limits = quantization.scales, quantization.zero_points, tensor.dtype
    # A pruned channel of weights may have the scale 0.
    usable = np.isfinite(scales) & (scales >= 0 if per_channel else scales > 0)
    require(usable.all(), f"{what} has a scale that is not positive and finite")
    fits = (zero_points >= np.iinfo(limits).min) & (zero_points <= np.iinfo(limits).max)
    require(fits.all(), f"{what} has a zero point outside its type's range")


def require_real(first: Tensor, *others: Tensor) -> None:
    """All are float32, or all are of one quantized type."""
    require_type(first, *REAL)
    require_same_type(first, *others)
    if first.type in QUANTIZED:
        for tensor in (first, *others):
            require_quantization(tensor)


def require_activation(node: Node) -> None:
    activation = node.options.get("fused_activation_function", "NONE")
    require(activation in ACTIVATIONS, f"the fused activation {activation} is not supported")


def constant(tensor: Tensor, name: str) -> np.ndarray:
    """The integers in an operand that decides a shape."""
    require_type(tensor, *INDICES)
    if tensor.data is None:
        raise PrepareError(f"its {name} is computed at run time, which is not supported")
    return tensor.data


def integers(tensor: Tensor, name: str, count: int | None = None) -> list[int]:
    values = constant(tensor, name).ravel().tolist()
    require(count in (None, len(values)), f"its {name} has {len(values)} values, not {count}")
    return values


def axis_in(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def broadcast(a: Tensor, b: Tensor) -> Shape:
    rank = max(len(a.shape), len(b.shape))
    pairs = list(zip(*((1,) * (rank - len(t.shape)) + t.shape for t in (a, b)), strict=True))
    fits = all(m == n or 1 in (m, n) for m, n in pairs)
    require(fits, f"the shapes {list(a.shape)} and {list(b.shape)} do not broadcast")
    return tuple(n if m == 1 else m for m, n in pairs)
