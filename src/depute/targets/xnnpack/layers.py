"""XNNPACK's rules for convolutions, products and attention."""

from depute.model import Tensor
from depute.targets import checks as c
from depute.targets import mediapipe
from depute.targets.checks import IN, OUT
from depute.targets.mediapipe import POOL, TRANSPOSE_BIAS, UNPOOL
from depute.targets.rules import Check, Site
from depute.targets.xnnpack import table as x
from depute.targets.xnnpack.followers import static, stored_type
from depute.targets.xnnpack.table import citing, defining, real, shaped

_SIGNED_WEIGHTS = ("INT8", "INT4", "INT2")
_WEIGHTS = ("FLOAT32", "FLOAT16", "INT8", "UINT8")


def _weights(axis: int) -> Check:
    return c.each(
        1, lambda t: c.wrong_type(t, _WEIGHTS) or x.wrong_scales(t, axis) or x.unusable_scales(t)
    )


def _bias(position: int) -> Check:
    allowed = "FLOAT32", "FLOAT16", "INT32"
    return c.each(
        position, lambda t: c.wrong_type(t, allowed) or x.wrong_scales(t, 0) or x.unusable_scales(t)
    )


def _matrix_fault(weights: Tensor) -> str | None:
    quantization, packed = weights.quantization, {"INT4": 2, "INT2": 4}.get(weights.type, 1)
    if weights.shape[1] % packed:
        return f"is {weights.type}, with rows that do not end on a byte"
    if quantization and quantization.blocks and weights.type in _SIGNED_WEIGHTS:
        return "has blocks that are no multiple of 32" if quantization.blocks.size % 32 else None
    if weights.type == "INT2" and quantization and len(quantization.scales) != weights.shape[0]:
        return "is INT2 with one scale"
    return c.wrong_type(weights, (*_WEIGHTS, "INT4", "INT2")) or x.wrong_scales(weights, 0)


def _weights_fit(also: str = "", over: str = "") -> Check:
    """Requires weights of the input's type, or of one in `also` for an input in `over`."""

    def check(n: Site) -> str | None:
        fits = n[1].type == n[0].type or (n[1].type in also.split() and n[0].type in over.split())
        return None if fits else f"its weights are {n[1].type}, and its input is {n[0].type}"

    return check


def _bias_fits(n: Site) -> str | None:
    weights, bias = stored_type(n.graph, n[1]), stored_type(n.graph, n[2])
    fits = weights not in x.FLOATS.split() or bias in (weights, "FLOAT32")
    return None if fits else f"its weights are {weights}, and its bias is {bias}"


def _spreads(n: Site) -> str | None:
    """CalculateTransposeConvPaddings"""
    is_custom = n.node.kind == TRANSPOSE_BIAS
    options = mediapipe.window(n) if is_custom else n.options
    smaller, larger = (n[0].shape, n.out.shape) if is_custom else (n[2].shape, n.values(0))
    for axis, stride in (1, options["stride_h"]), (2, options["stride_w"]):
        taps = n[1].shape[axis]
        if options["padding"] == "VALID":
            if taps > larger[axis]:
                return "its kernel is larger than its output"
        elif -(-larger[axis] // stride) != smaller[axis]:
            return "its output's size is not that of its input times the stride"
        elif taps < stride:
            return "its kernel is smaller than its stride"
    return None


def _second_factor(n: Site) -> str | None:
    return _weights(len(n[1].shape) - 1 - n.options["adj_y"])(n)


def _attends(n: Site) -> bool:
    depths = {n[i].shape[-1] for i in range(3)}
    lengths = {n[1].shape[1], n[2].shape[1], n[3].shape[-1]} if n.has(3) else {0}
    return len(depths) == len(lengths) == 1


_IS_SYMMETRIC = c.when(
    lambda n: n[0].type == n[1].type == "INT8",
    c.holds(lambda n: not c.grid(n[1])[1], "input 1 has a zero point"),
)

# VisitDepthwiseConv2DNode repeats the first group.
add = citing("VisitConv2DNode")
add(
    "CONV_2D DEPTHWISE_CONV_2D",
    c.at_least(1, *c.WINDOW, "depth_multiplier"),
    c.present(2, "bias"),
    real((0, OUT)),
    shaped((0, 1, OUT), 4, 4),
    static((1, 2)),
    _bias(2),
    shaped(2, 1, 1),
    _bias_fits,
    c.same_type((0, OUT)),
    x.CLAMPS,
)
add(
    "CONV_2D",
    _weights(axis=0),
    _weights_fit("INT8", over="FLOAT32"),
    c.holds(lambda n: n[0].shape[3] >= n[1].shape[3], "its weights have too many channels"),
)

citing("VisitDepthwiseConv2DNode")(
    "DEPTHWISE_CONV_2D",
    _weights(axis=3),
    _weights_fit(),
    c.holds(
        lambda n: n[1].shape[3] % n.options["depth_multiplier"] == 0,
        "depth_multiplier does not divide its channels",
    ),
)

citing("VisitNode")(
    "FULLY_CONNECTED",
    c.holds(lambda n: n.node.version != 8, "its version is 8, which has sparse weights"),
)
citing("VisitFullyConnectedNode")(
    "FULLY_CONNECTED",
    c.option("weights_format", "DEFAULT"),
    c.inputs(2, 3),
    real((0, OUT)),
    shaped(1, 2, 2),
    c.each(1, _matrix_fault),
    static((1, 2)),
    _bias(2),
    c.holds(lambda n: not n.has(2) or n[2].size == n[1].shape[0], "its bias has the wrong size"),
    c.when(lambda n: n.has(2), _bias_fits),
    c.same_type((0, OUT)),
    _weights_fit(" ".join(_SIGNED_WEIGHTS), over=f"{x.FLOATS} INT8"),
    _IS_SYMMETRIC,
    x.CLAMPS,
)

citing("VisitBatchMatMulNode")(
    "BATCH_MATMUL",
    real((0, OUT)),
    c.holds(lambda n: min(len(n[0].shape), len(n[1].shape)) >= 2, "an input's rank is below 2"),
    _second_factor,
    _weights_fit("INT8", over="FLOAT32"),
    _IS_SYMMETRIC,
    c.when(c.input_is("INT8"), real(1)),
)

citing("VisitTransposeConvNode")(
    "TRANSPOSE_CONV",
    c.inputs(3, 4),
    c.types(0, "INT32"),
    c.constant(0),
    c.holds(lambda n: n[0].shape == (4,), "input 0 does not hold four sizes"),
    real((2, OUT), "FLOAT32 INT8 UINT8"),
    shaped((1, 2, OUT), 4, 4),
    static((1, 3)),
    _weights(axis=0),
    _bias(3),
    shaped(3, 1, 1),
    c.holds(
        lambda n: n[1].shape[::3] == (n.values(0)[3], n[2].shape[3]),
        "its weights have the wrong number of channels",
    ),
    _spreads,
    x.CLAMPS,
)

# The two pools' visitors repeat the first group.
add = citing("VisitMediaPipeDeconvolutionNode")
add(
    f"{TRANSPOSE_BIAS} {POOL} {UNPOOL}",
    c.holds(mediapipe.has_positive_window, "a stride or size is below 1"),
    c.holds(lambda n: mediapipe.window(n)["padding"], "its padding is unknown"),
    c.types(0, "FLOAT32"),
    shaped((0, OUT), 4, 4),
)
add(TRANSPOSE_BIAS, c.inputs(3), c.types((IN, OUT), "FLOAT32"), static((1, 2)), _spreads)

add = citing("VisitDotAttentionNode")
add(
    "STABLEHLO_COMPOSITE",
    c.holds(lambda n: n.options["name"] == x.ATTENTION, "LiteRT offers its body instead"),
)
add(
    f"STABLEHLO_COMPOSITE CUSTOM:{x.ATTENTION}",
    c.types((0, 1, 2, 3, OUT), "FLOAT32"),
    c.holds(_attends, "its queries, keys, values and mask differ in size"),
)

defining(
    "CONV_2D FULLY_CONNECTED",
    c.when(
        lambda n: n[0].type == "FLOAT32" and n[1].type in _SIGNED_WEIGHTS and n.has(2),
        c.holds(
            lambda n: stored_type(n.graph, n[2]) != "FLOAT16",
            "its weights are quantized, and its bias is FLOAT16",
        ),
    ),
)
