"""The operations of NNAPI that depute emits, and the API levels that have them."""

from typing import NamedTuple


class Support(NamedTuple):
    code: int
    # The first level at which its first input may be float32, 8-bit or int32, if there is one.
    floats: int | None
    bytes: int | None = None
    integers: int | None = None


OPERATIONS = {
    "ADD": Support(0, 27, 27),
    "AVERAGE_POOL_2D": Support(1, 27, 27),
    "CONCATENATION": Support(2, 27, 27),
    "CONV_2D": Support(3, 27, 27),
    "DEPTHWISE_CONV_2D": Support(4, 27, 27),
    "DEPTH_TO_SPACE": Support(5, 27, 27),
    "DEQUANTIZE": Support(6, None, 27),
    "FLOOR": Support(8, 27),
    "FULLY_CONNECTED": Support(9, 27, 27),
    "L2_NORMALIZATION": Support(11, 30, 30),  # before, a row of zeros had no defined result
    "L2_POOL_2D": Support(12, 27),
    "LOCAL_RESPONSE_NORMALIZATION": Support(13, 27),
    "LOGISTIC": Support(14, 27, 27),
    "MAX_POOL_2D": Support(17, 27, 27),
    "MUL": Support(18, 27, 27),
    "RELU": Support(19, 27, 27),
    "RELU1": Support(20, 27, 27),
    "RELU6": Support(21, 27, 27),
    "RESHAPE": Support(22, 27, 27),
    "RESIZE_BILINEAR": Support(23, 27, 29),
    "SOFTMAX": Support(25, 27, 27),
    "SPACE_TO_DEPTH": Support(26, 27, 27),
    "TANH": Support(28, 27, 29),
    "BATCH_TO_SPACE_ND": Support(29, 28, 28),
    "DIV": Support(30, 28),
    "MEAN": Support(31, 28, 29),  # LiteRT does not trust it with 8 bits at 28
    "PAD": Support(32, 28, 29),  # at 28, these two pad 8-bit tensors with undefined values
    "SPACE_TO_BATCH_ND": Support(33, 28, 29),
    "STRIDED_SLICE": Support(35, 28, 28),
    "SUB": Support(36, 28, 29),
    "TRANSPOSE": Support(37, 28, 28),
    "ABS": Support(38, 29),
    "ARGMAX": Support(39, 29, 29, 29),
    "ARGMIN": Support(40, 29, 29, 29),
    "CAST": Support(45, 29, 29, 29),
    "EXP": Support(49, 29),
    "GATHER": Support(51, 29, 29),
    "GROUPED_CONV_2D": Support(55, 29, 29),
    "LOG": Support(60, 29),
    "LOG_SOFTMAX": Support(64, 29),
    "MAXIMUM": Support(65, 29, 29),
    "MINIMUM": Support(66, 29, 29),
    "NEG": Support(67, 29),
    "PAD_V2": Support(69, 29, 29),
    "POW": Support(70, 29),
    "PRELU": Support(71, 29, 29),
    "QUANTIZE": Support(72, 29),
    "REDUCE_MAX": Support(77, 29, 29),
    "REDUCE_MIN": Support(78, 29, 29),
    "REDUCE_PROD": Support(79, 29),
    "REDUCE_SUM": Support(80, 29),
    "RSQRT": Support(83, 29),
    "SIN": Support(85, 29),
    "SQRT": Support(88, 29),
    "TILE": Support(89, 29, 29),
    "TRANSPOSE_CONV_2D": Support(91, 29, 29),
    "RESIZE_NEAREST_NEIGHBOR": Support(94, 29, 29),
    "ELU": Support(98, 30),
    "HARD_SWISH": Support(99, 30, 30),
}
