"""LiteRT's integer arithmetic, and the range that a fused activation leaves."""

import math

import numpy as np

from depute.model import Node, Tensor
from depute.ops.helpers.checks import QUANTIZED

BOUNDS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def is_quantized(tensor: Tensor) -> bool:
    return tensor.type in QUANTIZED and tensor.quantization is not None


def scale_of(tensor: Tensor) -> float:
    return tensor.quantization.scale if tensor.quantization and is_quantized(tensor) else 1.0


def zero_of(tensor: Tensor) -> int:
    return tensor.quantization.zero_point if tensor.quantization and is_quantized(tensor) else 0


def scales_of(node: Node) -> list[float]:
    """Of its inputs, and then its outputs."""
    return [scale_of(tensor) for tensor in (*node.inputs, *node.outputs)]


def scale_ratio(node: Node, factor: float = 1.0) -> float:
    return scale_of(node.inputs[0]) * factor / scale_of(node.outputs[0])


def is_unit_interval(tensor: Tensor) -> bool:
    """Whether a 16-bit tensor spans -1 to 1, as nearly as LiteRT demands."""
    return abs(scale_of(tensor) * 2**15 - 1) <= 1e-3 and not zero_of(tensor)


def same_grid(a: Tensor, b: Tensor) -> bool:
    return (scale_of(a), zero_of(a)) == (scale_of(b), zero_of(b))


def limits_of(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


def round_half_away(x: np.ndarray) -> np.ndarray:
    wide = np.asarray(x, np.float64)
    return np.trunc(wide + np.copysign(0.5, wide))


def centred(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    return values.astype(np.int64) - _along_axis(tensor)[1]


def dequantize(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    if not is_quantized(tensor):
        return values
    if (quantization := tensor.quantization) and quantization.blocks:
        blocks = values.reshape(-1, quantization.blocks.size) * quantization.scales[:, None]
        return blocks.reshape(values.shape)
    scales, zero_points = _along_axis(tensor)  # float32 holds 16-bit steps exactly
    return (values.astype(np.float32) - zero_points.astype(np.float32)) * scales


def quantize(tensor: Tensor, real: np.ndarray) -> np.ndarray:
    if not is_quantized(tensor):
        return real
    (scales, zero_points), limits = _along_axis(tensor), np.iinfo(tensor.dtype)
    steps = np.nan_to_num(round_half_away(real / scales))
    return np.clip(steps + zero_points, limits.min, limits.max).astype(tensor.dtype)


def fixed_point(real: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """(multiplier, shift) such that real = multiplier * 2 ** (shift - 31)."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = round_half_away(fraction * 2**31).astype(np.int64)
    carried = multiplier == 2**31
    multiplier, shift = np.where(carried, 2**30, multiplier), shift.astype(np.int64) + carried
    return np.where(shift < -31, 0, multiplier), np.clip(shift, -31, 30)


def narrow_fixed_point(real: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """(multiplier, shift) such that real is about multiplier * 2 ** (shift - 15)."""
    multiplier, shift = fixed_point(real)
    return np.minimum((multiplier + 2**15) >> 16, 2**15 - 1), shift


def narrowed(real: np.ndarray | float) -> np.ndarray:
    """With the 15 bits that LiteRT keeps of a factor for a 64-bit integer."""
    multiplier, shift = narrow_fixed_point(real)
    return multiplier * 2.0 ** (shift - 15)


def multiply(x: np.ndarray, multiplier: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """gemmlowp's two roundings: the high half of a product, then a division by a power of two.

    Unlike LiteRT's, `x` may outgrow 32 bits.
    """
    left, right = np.maximum(shift, 0), np.maximum(-shift, 0)
    x, most = x.astype(np.int64), np.where(left, 2**31, 2**62)
    x = np.clip(np.clip(x, -most, most) << left, -most, most - 1) if left.any() else x
    high = (x >> 31) * multiplier + (((x & 2**31 - 1) * multiplier + 2**30) >> 31)
    return np.sign(high) * ((np.abs(high) + ((1 << right) >> 1)) >> right)


def rescale(x: np.ndarray, real: np.ndarray | float) -> np.ndarray:
    return multiply(x, *fixed_point(real))


def rescale_wide(x: np.ndarray, real: np.ndarray | float) -> np.ndarray:
    """As LiteRT rescales 64-bit integers: with one rounding, whose ties go up."""
    return np.floor(x * narrowed(real) + 0.5)


def activation_of(node: Node) -> str:
    return node.options.get("fused_activation_function", "NONE")


def stored_range(tensor: Tensor, activation: str = "NONE") -> tuple[int, int]:
    """The least and the greatest integer that an activation can leave in a quantized tensor."""
    with np.errstate(over="ignore"):
        low, high = quantize(tensor, np.array(BOUNDS[activation], np.float32)).tolist()
    return low, high


def activate(node: Node, values: np.ndarray) -> np.ndarray:
    """Clamps values that are already in the output's units."""
    output, activation = node.outputs[0], activation_of(node)
    if is_quantized(output):
        return np.clip(values, *stored_range(output, activation))
    low, high = BOUNDS[activation]
    low = max(low, 0) if values.dtype.kind == "u" else low
    if low > -math.inf:
        values = np.maximum(values, int(low))
    return np.minimum(values, int(high)) if high < math.inf else values


def finish(node: Node, steps: np.ndarray) -> np.ndarray:
    """Steps from the output's zero point, to stored values."""
    return activate(node, steps + zero_of(node.outputs[0]))


def _along_axis(tensor: Tensor) -> tuple[np.ndarray, np.ndarray]:
    quantization = tensor.quantization
    assert quantization
    trailing = len(tensor.shape) - quantization.axis - 1
    shape = () if quantization.per_tensor else (-1,) + (1,) * trailing
    return quantization.scales.reshape(shape), quantization.zero_points.reshape(shape)
