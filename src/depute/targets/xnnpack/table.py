"""XNNPACK's tables, and the conditions on tensors that its rules share."""

from functools import partial

import numpy as np

from depute.model import Tensor
from depute.targets import checks as c
from depute.targets.mediapipe import POOL, TRANSPOSE_BIAS, UNPOOL
from depute.targets.rules import EVERY_OPERATOR, Check, Table

FILE = "tflite/delegates/xnnpack/xnnpack_delegate.cc"
SUPPORT, BUILDING = Table(), Table()
citing = partial(SUPPORT.citing, FILE)
# XNNPACK itself checks more, once the delegate defines the nodes that it took.
defining = BUILDING.citing(FILE, "Subgraph::Create")

MAX_RANK = 6
FLOATS = "FLOAT32 FLOAT16"
CLAMPS = c.activation("NONE", "RELU", "RELU_N1_TO_1", "RELU6")
ATTENTION = "odml.scaled_dot_product_attention"

FLOAT_UNARY = """ABS CEIL COS EXP FLOOR GELU HARD_SWISH LOG NEG RELU RELU6 RELU_N1_TO_1 ROUND RSQRT
SIN SQRT SQUARE"""
UNARY = f"{FLOAT_UNARY} DEQUANTIZE ELU LEAKY_RELU LOGISTIC QUANTIZE TANH"
FLOAT_BINARY = "DIV MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE"
BINARY = f"{FLOAT_BINARY} ADD MUL SUB"
REDUCTIONS = "MEAN SUM REDUCE_MAX REDUCE_MIN"
OPERATORS = f"""{UNARY} {BINARY} {REDUCTIONS} ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL
CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE FULLY_CONNECTED MAX_POOL_2D PAD READ_VARIABLE
RESHAPE RESIZE_BILINEAR SLICE SOFTMAX SPACE_TO_DEPTH SPLIT STRIDED_SLICE TRANSPOSE TRANSPOSE_CONV
VAR_HANDLE STABLEHLO_COMPOSITE {TRANSPOSE_BIAS} {POOL} {UNPOOL} CUSTOM:{ATTENTION}"""

citing("VisitNode")(EVERY_OPERATOR, c.operator_in(OPERATORS))


def real(where: c.Where, allowed: str = f"{FLOATS} INT8 UINT8") -> Check:
    """Requires a float tensor, or one that is quantized with one scale."""
    return c.each(where, lambda t: c.wrong_type(t, allowed.split()) or wrong_scales(t))


def wrong_scales(tensor: Tensor, axis: int | None = None) -> str | None:
    """Says what is wrong with the scales, which may be per channel only along `axis`."""
    if tensor.dtype.kind == "f":
        return None
    if (quantization := tensor.quantization) is None:
        return "has no scale"
    if quantization.blocks:
        return "is quantized in blocks"
    if not quantization.per_tensor:
        fits = quantization.axis == axis and tensor.type != "UINT8"
        return None if fits else f"has a scale for each index of axis {quantization.axis}"
    is_stray = quantization.axis and (axis is None or tensor.type == "UINT8")
    return f"has one scale, but names axis {quantization.axis} for it" if is_stray else None


def unusable_scales(tensor: Tensor) -> str | None:
    if tensor.dtype.kind == "f" or tensor.quantization is None:
        return None
    scales = tensor.quantization.scales
    is_normal = np.isfinite(scales) & (scales >= np.finfo(np.float32).tiny)
    return None if is_normal.all() else "has a scale that is not a positive normal number"


def shaped(where: c.Where, least: int = 0, most: int = MAX_RANK) -> Check:
    ranked = c.rank(where, *range(least, most + 1)) if least else c.max_rank(where, most)
    return lambda site: ranked(site) or c.not_empty(where)(site)
