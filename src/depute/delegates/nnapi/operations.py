"""The operations of NNAPI that depute emits, and the API levels that have them."""

from typing import NamedTuple


class Support(NamedTuple):
    code: int
    # The first level at which its first input may be float32, 8-bit or int32, if there is one.
    floats: int | None
    bytes: int | None = None
    integers: int | None = None


# For each set of those levels, the operations that have them, with their codes.
_BY_LEVELS: dict[tuple[int | None, ...], str] = {
    (None, 27): "DEQUANTIZE=6",
    (27,): "FLOOR=8 L2_POOL_2D=12 LOCAL_RESPONSE_NORMALIZATION=13",
    (27, 27): """ADD=0 AVERAGE_POOL_2D=1 CONCATENATION=2 CONV_2D=3 DEPTHWISE_CONV_2D=4
    DEPTH_TO_SPACE=5 FULLY_CONNECTED=9 LOGISTIC=14 MAX_POOL_2D=17 MUL=18 RELU=19 RELU1=20 RELU6=21
    RESHAPE=22 SOFTMAX=25 SPACE_TO_DEPTH=26""",
    (27, 29): "RESIZE_BILINEAR=23 TANH=28",
    (28,): "DIV=30",
    (28, 28): "BATCH_TO_SPACE_ND=29 STRIDED_SLICE=35 TRANSPOSE=37",
    # With 8 bits at 28, LiteRT does not trust MEAN, and two of these pad with undefined values.
    (28, 29): "MEAN=31 PAD=32 SPACE_TO_BATCH_ND=33 SUB=36",
    (29,): """ABS=38 EXP=49 LOG=60 LOG_SOFTMAX=64 NEG=67 POW=70 QUANTIZE=72 REDUCE_PROD=79
    REDUCE_SUM=80 RSQRT=83 SIN=85 SQRT=88""",
    (29, 29): """GATHER=51 GROUPED_CONV_2D=55 MAXIMUM=65 MINIMUM=66 PAD_V2=69 PRELU=71 REDUCE_MAX=77
    REDUCE_MIN=78 TILE=89 TRANSPOSE_CONV_2D=91 RESIZE_NEAREST_NEIGHBOR=94""",
    (29, 29, 29): "ARGMAX=39 ARGMIN=40 CAST=45",
    (30,): "ELU=98",
    # Before 30, L2_NORMALIZATION had no defined result for a row of zeros.
    (30, 30): "L2_NORMALIZATION=11 HARD_SWISH=99",
}
OPERATIONS = {
    name: Support(int(code), *levels)
    for levels, listed in _BY_LEVELS.items()
    for name, code in (each.split("=") for each in listed.split())
}
