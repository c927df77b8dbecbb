"""The operators that the GPU delegate has a parser for, and their versions and types."""

from depute.model import Tensor
from depute.targets import checks as c
from depute.targets.checks import IN, OUT
from depute.targets.mediapipe import POOL, TRANSPOSE_BIAS, UNPOOL
from depute.targets.rules import EVERY_OPERATOR, Check, Site, Table

FILE = "tflite/delegates/gpu/common/model_builder.cc"
SUPPORT = Table()

UNARY = "ABS COS ELU EXP FLOOR GELU LOG LOGISTIC NEG RSQRT SIGN SIN SQRT SQUARE TANH"
BINARY = "DIV FLOOR_DIV FLOOR_MOD LOGICAL_AND MAXIMUM MINIMUM POW SQUARED_DIFFERENCE SUB"
COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
REDUCTIONS = "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD"
RESAMPLER = "CUSTOM:Resampler"

# The class whose IsSupported has the limit, the highest version, and its operators.
_VERSIONS = (
    ("ElementwiseOperationParser", 2, f"{UNARY} {BINARY} {COMPARISONS} ADD ADD_N"),
    ("ElementwiseOperationParser", 3, "MUL"),
    ("ConcatenationOperationParser", 2, "CONCATENATION"),
    ("Conv2DOperationParser", 6, "CONV_2D"),
    ("CumsumOperationParser", 1, "CUMSUM"),
    ("DensifyOperationParser", 1, "DENSIFY"),
    ("DepthwiseConvolutionOperationParser", 6, "DEPTHWISE_CONV_2D"),
    ("DequantizeOperationParser", 3, "DEQUANTIZE"),
    ("FullyConnectedOperationParser", 9, "FULLY_CONNECTED"),
    ("GatherOperationParser", 1, "GATHER"),
    ("LSTMOperationParser", 4, "LSTM"),
    ("OneHotOperationParser", 1, "ONE_HOT"),
    ("PReLUOperationParser", 1, "PRELU"),
    ("PadOperationParser", 2, "PAD PADV2 MIRROR_PAD"),
    ("Pooling2DOperationParser", 2, f"AVERAGE_POOL_2D MAX_POOL_2D {POOL}"),
    ("QuantizeOperationParser", 2, "QUANTIZE"),
    ("ReLUOperationParser", 2, "RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 LEAKY_RELU"),
    ("ReshapeOperationParser", 1, "RESHAPE"),
    ("Resize2DOperationParser", 3, "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"),
    ("SelectV2OperationParser", 1, "SELECT SELECT_V2"),
    ("SliceOperationParser", 2, "SLICE"),
    ("SoftmaxOperationParser", 2, "SOFTMAX"),
    ("SpaceToDepthOperationParser", 2, "SPACE_TO_DEPTH"),
    ("StridedSliceOperationParser", 4, "STRIDED_SLICE"),
    ("TransposeConvBuiltinOperationParser", 3, "TRANSPOSE_CONV"),
    ("TransposeOperationParser", 4, "TRANSPOSE"),
)
_ANY_VERSION = f"""{REDUCTIONS} BATCH_MATMUL CAST DEPTH_TO_SPACE HARD_SWISH PACK SPLIT SPLIT_V TILE
UNPACK {TRANSPOSE_BIAS} {UNPOOL} {RESAMPLER}"""
OPERATORS = " ".join([_ANY_VERSION, *(operators for _, _, operators in _VERSIONS)])

# The types that an operator takes and gives, beyond those that all do.
_TYPES = ["FLOAT32", "FLOAT16", "INT8", "UINT8"]
_MORE_IN = dict(CAST="BOOL INT32", ONE_HOT="INT32", GATHER="INT32")
_MORE_IN |= dict.fromkeys(("SELECT", "SELECT_V2", "LOGICAL_AND"), "BOOL")
_MORE_OUT = dict.fromkeys((*COMPARISONS.split(), "LOGICAL_AND"), "BOOL") | {"CAST": "BOOL INT32"}


def _arena_types(where: str, more: dict[str, str]) -> Check:
    """Constants, variables and what LiteRT computes ahead may be of any type."""

    def check(site: Site) -> str | None:
        def fault(tensor: Tensor) -> str | None:
            is_outside = tensor.is_variable or tensor.index in site.graph.persistent
            if tensor.data is not None or is_outside:
                return None
            return c.wrong_type(tensor, _TYPES + more.get(site.node.kind, "").split())

        return c.each(where, fault)(site)

    return check


def _feeds_a_float(n: Site) -> bool:
    readers = n.graph.readers(n.out)
    if len(readers) != 1 or readers[0].kind not in ("CAST", "SELECT", "SELECT_V2"):
        return False
    return readers[0].outputs[0].type in ("FLOAT32", "FLOAT16")


def _is_in_a_chain(n: Site) -> bool:
    readers = len(n.graph.readers(n[0])), len(n.graph.readers(n.out))
    return n.graph.writer(n[0]) is not None and readers == (1, 1)


SUPPORT.citing(FILE, "NewOperationParser")(EVERY_OPERATOR, c.operator_in(OPERATORS))

for parser, most, operators in _VERSIONS:
    SUPPORT.citing(FILE, f"{parser}::IsSupported")(operators, c.version(most))

SUPPORT.citing(FILE, "IsAllAllowedTensors")(EVERY_OPERATOR, c.max_rank((IN, OUT), 4))
SUPPORT.citing(FILE, "GetOpsToReplace")(
    EVERY_OPERATOR, _arena_types(IN, _MORE_IN), _arena_types(OUT, _MORE_OUT)
)

SUPPORT.citing(FILE, "ElementwiseOperationParser::IsSupported")(
    COMPARISONS,
    c.holds(_feeds_a_float, "its one reader must be a CAST or SELECT that gives floats"),
)
SUPPORT.citing(FILE, "CastOperationParser::IsSupported")(
    "CAST",
    c.when(
        lambda n: n[0].type == "BOOL" and n.out.type in ("FLOAT32", "FLOAT16"),
        c.holds(_is_in_a_chain, "from BOOL, it must be alone between two nodes"),
    ),
)
