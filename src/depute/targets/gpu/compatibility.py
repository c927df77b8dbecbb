"""The GPU delegate's conditions on each operator's operands and options."""

from functools import partial

from depute.targets import checks as c
from depute.targets import mediapipe
from depute.targets.gpu.parsers import BINARY, REDUCTIONS, RESAMPLER, SUPPORT, UNARY
from depute.targets.mediapipe import POOL, TRANSPOSE_BIAS, UNPOOL
from depute.targets.rules import Site

citing = partial(SUPPORT.citing, "tflite/tools/versioning/gpu_compatibility.cc")

_CASTS = {
    *(pair for real in ("FLOAT32", "FLOAT16") for pair in (("BOOL", real), (real, "BOOL"))),
    *((a, b) for a in ("FLOAT32", "INT32") for b in ("FLOAT32", "INT32")),
}


def _broadcasts(n: Site) -> str | None:
    short, long = sorted((n[0].shape, n[1].shape), key=len)
    if len(short) in (0, 1, len(long)):
        return None
    by_image = long[0] == 1 and (len(short) == 3 or short == (1, 1))
    if len(long) == 4 and (by_image or short == long[::3]):
        return None
    return f"it broadcasts {list(short)} against {list(long)}"


def _casts(n: Site) -> str | None:
    return None if (n[0].type, n.out.type) in _CASTS else f"it casts {n[0].type} to {n.out.type}"


def _depths_fit(n: Site) -> bool:
    depths = {n[0].shape[3] * n.options["depth_multiplier"], n[1].shape[3], n.out.shape[3]}
    return len(depths | {tensor.size for tensor in n.node.inputs[2:]}) == 1


def _is_last_axis(n: Site) -> bool:
    """LiteRT compares the axis with the last size, not with its position."""
    return n.options["axis"] in (-1, *n[0].shape[-1:])


def _branches_fit(n: Site) -> bool:
    return all(n[i].shape in ((), (1,), n.out.shape) for i in (1, 2))


def _is_basic(n: Site) -> bool:
    return n.options["kernel_type"] == "BASIC"


citing("CheckInputsOutputs")(
    f"""{UNARY} {REDUCTIONS} AVERAGE_POOL_2D MAX_POOL_2D {POOL} CAST DEPTH_TO_SPACE SPACE_TO_DEPTH
    HARD_SWISH QUANTIZE RESHAPE TILE TRANSPOSE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR PAD PADV2
    MIRROR_PAD""",
    c.computed_inputs(1),
)
citing("CheckInputsConstsOutputs")(f"{BINARY} GATHER", c.computed_inputs(1, 2))
citing("CheckConvolutionInputOutput")(
    "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV", c.computed_inputs(1, 2)
)
citing("CheckStridesAndDilation")(
    "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV", c.at_least(1, *c.WINDOW)
)
citing("CheckKernelsAndStrides")("AVERAGE_POOL_2D MAX_POOL_2D", c.at_least(1, *c.WINDOW))
citing("IsActivationSupported")(
    "CONV_2D DEPTHWISE_CONV_2D AVERAGE_POOL_2D MAX_POOL_2D MUL DIV SUB",
    c.activation("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH"),
)
citing("CheckAxesAreInt32Const")(REDUCTIONS, c.constant(1), c.types(1, "INT32"))
citing("CheckAddMulBroadcastCompatibility")("ADD MUL", _broadcasts)

citing("CheckDepthwiseConvGpuDelegateCompatibility")(
    "DEPTHWISE_CONV_2D",
    c.rank((0, 1, c.OUT), 4),
    c.holds(_depths_fit, "depth_multiplier does not match its channels"),
)
citing("CheckCumsumGpuDelegateCompatibility")(
    "CUMSUM", c.types(0, "FLOAT32 FLOAT16"), c.constant(1), c.types(1, "INT32")
)
citing("CheckOneHotGpuDelegateCompatibility")(
    "ONE_HOT",
    c.types(0, "INT32"),
    c.holds(_is_last_axis, "its axis is not -1"),
    c.holds(
        lambda n: set(n[0].shape[len(n[0].shape) > 3 : -1]) <= {1},
        "its indices lie along more than the last axis",
    ),
    c.types((2, 3), "FLOAT32"),
    c.constant((2, 3)),
    c.holds(lambda n: {n[2].shape, n[3].shape} <= {(), (1,)}, "its on or off value is no scalar"),
)
citing("CheckSelectV2GpuDelegateCompatibility")(
    "SELECT SELECT_V2",
    c.types(0, "BOOL FLOAT32 FLOAT16"),
    c.holds(
        lambda n: all(
            a in (1, b) for a, b in zip(n[0].shape[::-1], n.out.shape[::-1], strict=False)
        ),
        "its condition does not broadcast from the last axis",
    ),
    c.holds(_branches_fit, "a branch is neither a scalar nor of the output's shape"),
    c.each(
        (1, 2), lambda t: "is a computed matrix" if len(t.shape) == 2 and t.data is None else None
    ),
)

add = citing("CheckCustomOpsGpuDelegateCompatibility")
add(
    f"{TRANSPOSE_BIAS} {POOL} {UNPOOL}",
    c.holds(mediapipe.has_positive_window, "a stride or size is below 1"),
)
add(POOL, c.outputs(2))
add(f"{UNPOOL} {RESAMPLER}", c.computed_inputs(2))
add(
    RESAMPLER,
    c.rank(c.IN, 4),
    c.holds(
        lambda n: n[0].shape[0] == n[1].shape[0] and n[1].shape[3] >= 2,
        "its warp is not a pair of coordinates for each image",
    ),
)

add = citing("CheckGpuDelegateCompatibility")
add("ADD_N", c.inputs(2))
add("CAST", _casts)
add("DENSIFY", c.constant(0))
add("DEQUANTIZE", c.each(0, lambda t: "is INT16" if t.type == "INT16" else None))
add("DEPTH_TO_SPACE SPACE_TO_DEPTH", c.at_least(2, "block_size"))
add(
    "FULLY_CONNECTED",
    c.option("weights_format", "DEFAULT"),
    c.holds(lambda n: n[0].data is None, "input 0 is a constant"),
    c.computed_inputs(1, 2),
)
add("GATHER", c.rank(1, 1), c.types(1, "INT32"))
add("SOFTMAX", c.option("beta", 1))
add("SLICE STRIDED_SLICE", c.rank(0, 3, 4))
add("STRIDED_SLICE", *(c.option(f"{m}_mask", 0) for m in ("ellipsis", "new_axis", "shrink_axis")))
add(
    "RESIZE_BILINEAR",
    c.when(lambda n: n.options["align_corners"], c.option("half_pixel_centers", False)),
)
add("MIRROR_PAD", c.option("mode", "REFLECT"))
add(
    "PAD PADV2 MIRROR_PAD",
    c.holds(lambda n: n[1].shape in ((3, 2), (4, 2)), "it does not pad a tensor of rank 3 or 4"),
)
add(
    "LSTM",
    c.activation("TANH"),
    c.when(lambda n: not _is_basic(n), c.inputs(20, 24)),
    c.when(_is_basic, c.computed_inputs(3)),
    c.when(_is_basic, c.option("cell_clip", 0)),
    c.when(_is_basic, c.option("proj_clip", 0)),
)
