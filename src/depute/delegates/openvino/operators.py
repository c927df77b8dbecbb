"""The operators that OpenVINO computes as `reference` does, and what their operands are."""

from depute.model import Node, Tensor


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


LAYERS = _names("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED")
POOLS = _names("MAX_POOL_2D AVERAGE_POOL_2D")
CONVERSIONS = _names("QUANTIZE DEQUANTIZE")

# LiteRT works on their stored values, and OpenVINO on real ones. So the two agree on one grid only.
ON_ONE_GRID = POOLS | _names(
    """RESHAPE SQUEEZE EXPAND_DIMS READ_VARIABLE ASSIGN_VARIABLE TRANSPOSE DEPTH_TO_SPACE
    SPACE_TO_DEPTH SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND SLICE STRIDED_SLICE SPLIT SPLIT_V UNPACK
    CONCATENATION PACK PAD MIRROR_PAD REVERSE_V2 TILE BROADCAST_TO GATHER MAXIMUM MINIMUM
    REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"""
)
_SMOOTH = _names(
    """ADD SUB MUL SQUARED_DIFFERENCE PRELU ABS NEG SQUARE RELU RELU6 LEAKY_RELU HARD_SWISH ELU
    LOGISTIC TANH SOFTMAX LOG_SOFTMAX MEAN SUM BATCH_MATMUL ARG_MAX ARG_MIN"""
)
# OpenVINO dequantizes a little inexactly. These jump or are steep, and so make steps of that.
FLOAT_ONLY = _names(
    """DIV POW EXP LOG SQRT RSQRT SIN COS GELU FLOOR CEIL ROUND SIGN ADD_N CUMSUM
    REDUCE_PROD CONV_3D EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL SELECT SELECT_V2"""
)
_LOGIC = _names("LOGICAL_AND LOGICAL_OR LOGICAL_NOT REDUCE_ANY REDUCE_ALL")

TAKEN = LAYERS | CONVERSIONS | ON_ONE_GRID | _SMOOTH | FLOAT_ONLY | _LOGIC
WITH_ACTIVATION = (LAYERS - {"TRANSPOSE_CONV"}) | POOLS | _names("ADD SUB MUL DIV CONV_3D")

# After its one input of values, each of these has only shapes, axes or indices.
_WITH_SETTINGS = _names(
    """RESHAPE EXPAND_DIMS TRANSPOSE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND SLICE STRIDED_SLICE SPLIT_V
    PAD MIRROR_PAD REVERSE_V2 TILE BROADCAST_TO GATHER RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR MEAN
    SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL ARG_MAX ARG_MIN CUMSUM"""
)


def settings(node: Node) -> tuple[Tensor, ...]:
    """The inputs that say how to compute, rather than what with."""
    if node.op in ("SPLIT", "TRANSPOSE_CONV"):
        return node.inputs[:1]
    return node.inputs[1:] if node.op in _WITH_SETTINGS else ()


def layer_operands(node: Node) -> tuple[Tensor, Tensor, Tensor | None]:
    """(input, weights, bias)"""
    x, bias = (2, 3) if node.op == "TRANSPOSE_CONV" else (0, 2)
    return node.inputs[x], node.inputs[1], node.operand(bias)


def values(node: Node) -> list[Tensor]:
    """The tensors that it computes with and on, apart from a layer's weights and bias."""
    if node.op in LAYERS:
        return [layer_operands(node)[0], *node.outputs]
    if node.op in ("ARG_MAX", "ARG_MIN"):
        return [node.inputs[0]]
    count = len(settings(node))
    inputs = node.inputs[count:] if node.op == "SPLIT" else node.inputs[: len(node.inputs) - count]
    return [*inputs, *node.outputs]
