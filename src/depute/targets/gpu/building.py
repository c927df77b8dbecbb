"""What the GPU delegate accepts and then cannot parse, so that the interpreter is not created."""

from depute.model import Shape, Tensor
from depute.targets import checks as c
from depute.targets.checks import IN, OUT
from depute.targets.gpu.parsers import BINARY, COMPARISONS, FILE
from depute.targets.rules import EVERY_OPERATOR, Check, Site, Table

_HELPER = "tflite/delegates/gpu/common/model_builder_helper.cc"
_TWO_OPERANDS = f"{BINARY} {COMPARISONS}"
BUILDING = Table()


def _no_single_scale(tensor: Tensor) -> str | None:
    needs_one = tensor.data is None and tensor.type in ("INT8", "UINT8")
    has_one = tensor.quantization is not None and tensor.quantization.per_tensor
    return f"is {tensor.type} without a single scale" if needs_one and not has_one else None


def _batched_constant(tensor: Tensor) -> str | None:
    is_batched = tensor.data is not None and len(tensor.shape) == 4 and tensor.shape[0] != 1
    return "is a constant with a batch of several" if is_batched else None


def _flat_constant(tensor: Tensor) -> str | None:
    rank = len(tensor.shape)
    return f"is a constant of rank {rank}, not 4" if tensor.data is not None and rank != 4 else None


def _as_image(shape: Shape) -> Shape:
    """Returns height, width and channels. The first axis of any tensor is its batch."""
    return (1, 1, 1, *shape[1:])[-3:]


def _slopes_fit(n: Site) -> bool:
    slopes, image = n[1].shape, _as_image(n[0].shape)
    if slopes and n[1].size == slopes[-1]:
        return slopes[-1] == image[2]
    return slopes in (image, (1, *image))


def _parser(name: str, operators: str, *checks: Check) -> None:
    BUILDING.citing(FILE, f"{name}OperationParser::Parse")(operators, *checks)


BUILDING.citing(_HELPER, "ExtractTensorShape")(EVERY_OPERATOR, c.no_computed_scalar((IN, OUT)))
BUILDING.citing(_HELPER, "PopulateQuantParams")(EVERY_OPERATOR, c.each((IN, OUT), _no_single_scale))
BUILDING.citing(_HELPER, "CreateVectorCopyData")(
    "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV",
    c.types(1, "FLOAT32 FLOAT16 INT8 UINT8 INT32"),
)
BUILDING.citing(_HELPER, "SetAllDimensions")(
    "CONCATENATION PACK DEQUANTIZE DENSIFY", c.each(IN, _flat_constant)
)
BUILDING.citing(FILE, "ParseInputsWithConstTensorImpl")(
    f"{_TWO_OPERANDS} ADD ADD_N MUL", c.each(IN, _batched_constant)
)

_parser("Elementwise", f"{COMPARISONS} ADD ADD_N MUL", c.computed_inputs(1, 2))
_parser(
    "Elementwise",
    _TWO_OPERANDS,
    c.holds(lambda n: n[0].index != n[1].index, "both its inputs are the same tensor"),
)
_parser(
    "BatchedMatMul",
    "BATCH_MATMUL",
    c.holds(lambda n: n[0].data is None, "input 0 is a constant"),
    c.when(lambda n: n[1].data is not None, c.rank(1, 2)),
)
_COMPUTED_BIAS = c.when(lambda n: n[1].data is not None, c.constant(2))
_parser(
    "Conv2D",
    "CONV_2D",
    _COMPUTED_BIAS,
    c.holds(
        lambda n: n[1].data is not None or n[0].shape[3] == n[1].shape[3],
        "it has groups, and weights that are not constant",
    ),
)
_parser("DepthwiseConvolution", "DEPTHWISE_CONV_2D", _COMPUTED_BIAS)
_parser(
    "FullyConnected",
    "FULLY_CONNECTED",
    _COMPUTED_BIAS,
    c.holds(
        lambda n: n[1].data is None or _as_image(n[0].shape)[2] == n[1].shape[1],
        "its input's channels are not as many as its weights' columns",
    ),
)
_parser("Gather", "GATHER", c.holds(lambda n: n[0].data is None, "input 0 is a constant"))
_parser("PReLU", "PRELU", c.holds(_slopes_fit, "it has not one slope for each channel or element"))
_parser(
    "StridedSlice",
    "STRIDED_SLICE",
    c.holds(lambda n: n[3].data is None or min(n.values(3)) > 0, "a stride is not positive"),
)
_parser("Transpose", "TRANSPOSE", c.rank(0, 2, 3, 4))

BUILDING.citing("tflite/delegates/gpu/common/lstm_parser.cc", "ParseLSTMAttributes")(
    "LSTM", c.each(19, lambda t: "holds a batch of several" if t.shape[0] != 1 else None)
)
