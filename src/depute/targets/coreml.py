"""The Core ML delegate, as Swift's `CoreMLDelegate()` sets it up on iOS 13 or later."""

from depute.model import Shape
from depute.targets import checks as c
from depute.targets.checks import IN
from depute.targets.rules import EVERY_OPERATOR, Limits, Site, Source, Table, Target

_DELEGATE = "tflite/delegates/coreml/coreml_delegate.mm"
_BUILDERS = "tflite/delegates/coreml/builders"
_VERSION_1 = """ADD AVERAGE_POOL_2D CONCATENATION CONV_2D HARD_SWISH LOGISTIC MAX_POOL_2D MIRROR_PAD
MEAN MUL PAD PADV2 RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR SOFTMAX TANH TRANSPOSE_CONV"""
OPERATORS = f"{_VERSION_1} DEPTHWISE_CONV_2D FULLY_CONNECTED"
_NOT_SIGN_BIT = c.activation("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH")
_FLOATS = "FLOAT32 FLOAT16"


def _four(shape: Shape) -> Shape:
    return (1,) * (4 - len(shape)) + shape


def _batches_fit(n: Site) -> bool:
    has_scalar = any(tensor.data is not None and tensor.size == 1 for tensor in (n[0], n[1]))
    return has_scalar or _four(n[0].shape)[0] == _four(n[1].shape)[0]


def _images_fit(n: Site) -> bool:
    return len({_four(n[0].shape)[1:3], _four(n[1].shape)[1:3]} - {(1, 1)}) <= 1


SUPPORT = Table()

add = SUPPORT.citing(_DELEGATE, "IsNodeSupportedByDelegate")
add(EVERY_OPERATOR, c.operator_in(OPERATORS))
add(OPERATORS.replace("TRANSPOSE_CONV", ""), c.types(0, "FLOAT32"))
add("TRANSPOSE_CONV", c.types(2, "FLOAT32"))
add(_VERSION_1, c.version(1))
add("DEPTHWISE_CONV_2D", c.version(2))
add("FULLY_CONNECTED", c.version(6))
add("AVERAGE_POOL_2D MAX_POOL_2D", c.activation("NONE"))
add("SOFTMAX", c.option("beta", 1))

add = SUPPORT.citing(f"{_BUILDERS}/util.cc", "IsBinaryOpSupportedType")
add("ADD MUL", c.types(1, _FLOATS), c.when(c.input_is("FLOAT16", 1), c.constant(1)))

add = SUPPORT.citing(f"{_BUILDERS}/util.cc", "IsBroadcastable")
add(
    "ADD MUL",
    c.max_rank(IN, 4),
    c.holds(_batches_fit, "it broadcasts along the batch"),
    c.holds(_images_fit, "it broadcasts along only one of height and width"),
)

add = SUPPORT.citing(f"{_BUILDERS}/concatenation_op_builder.cc", "IsConcatenationOpSupported")
add(
    "CONCATENATION",
    c.activation("NONE"),
    c.present(1, "second input"),
    c.rank(0, 3, 4),
    c.holds(lambda n: n.options["axis"] in (-1, len(n[0].shape) - 1), "its axis is not the last"),
)

add = SUPPORT.citing(f"{_BUILDERS}/convolution_op_builder.cc", "IsConvolutionOpSupported")
add("CONV_2D DEPTHWISE_CONV_2D", _NOT_SIGN_BIT, c.present(2, "bias"), c.constant((1, 2)))
add("TRANSPOSE_CONV", c.constant((0, 1)))
add(
    "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV",
    c.holds(lambda n: max(n[1].shape[1:3]) <= 16384, "its kernel is over 16384 long"),
)

add = SUPPORT.citing(f"{_BUILDERS}/fully_connected_op_builder.cc", "IsFullyConnectedOpSupported")
add(
    "FULLY_CONNECTED",
    c.option("weights_format", "DEFAULT"),
    c.types((1, 2), _FLOATS),
    c.constant((1, 2)),
    c.holds(lambda n: n[0].shape[-1:] == (n[0].size,), "its input is not one row"),
    _NOT_SIGN_BIT,
)

add = SUPPORT.citing(f"{_BUILDERS}/pad_op_builder.cc", "IsMirrorPadOpSupported")
add("MIRROR_PAD", c.option("mode", "REFLECT"))

add = SUPPORT.citing(f"{_BUILDERS}/pad_op_builder.cc", "IsPadOpSupported")
add(
    "PAD PADV2 MIRROR_PAD",
    c.constant(1),
    c.holds(lambda n: n[1].shape == (4, 2), "it does not pad a tensor of rank 4"),
    c.holds(lambda n: not any(n.values(1)[:2] + n.values(1)[6:]), "it pads batches or channels"),
)

add = SUPPORT.citing(f"{_BUILDERS}/pooling_layer_builder.cc", "IsMeanOpSupported")
add(
    "MEAN",
    c.option("keep_dims", True),
    c.rank(0, 4),
    c.constant(1),
    c.holds(
        lambda n: {axis % 4 for axis in n.values(1)} <= {1, 2}, "it reduces batches or channels"
    ),
)

add = SUPPORT.citing(f"{_BUILDERS}/reshape_op_builder.cc", "IsReshapeOpSupported")
add("RESHAPE", lambda _: "it is taken only with Core ML 2, and the default is 3")

add = SUPPORT.citing(f"{_BUILDERS}/resize_bilinear_op_builder.cc", "IsResizeBilinearOpSupported")
add("RESIZE_BILINEAR", c.constant(1))

TARGET = Target(SUPPORT, Limits(Source(_DELEGATE, "DelegatePrepare"), min_nodes=2))
