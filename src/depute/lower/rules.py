"""Each operator as primitives. Shape rules have already checked the node."""

from collections.abc import Callable
from dataclasses import replace

from depute.errors import PrepareError
from depute.lower.expression import RESULT, Const, Expr, apply, load, stored_in
from depute.lower.primitives import (
    Conv,
    Copy,
    Depthwise,
    Map,
    MatMul,
    Piece,
    Pool,
    Primitive,
    Reduce,
    Reshape,
    Resize,
    Softmax,
    TransposedConv,
)
from depute.model import Node, Shape, Tensor
from depute.ops import convolution, joining, reshaping, slicing
from depute.ops.activations import CLAMPS
from depute.ops.checks import require_quantization
from depute.ops.pooling import pool_windows
from depute.ops.quantized import activation_of, is_quantized, same_grid, scale_of, zero_of
from depute.ops.reduction import reduced_axes
from depute.ops.resize import samples

Rule = Callable[[Node], list[Primitive]]

_RULES: dict[str, Rule] = {}


class Unsupported(Exception):
    """The node has no primitives. The message is a delegate's refusal."""


def lower_node(node: Node) -> list[Primitive]:
    try:
        if node.kind not in _RULES:
            raise Unsupported("there is no kernel for this operator")
        for tensor in (*node.outputs, *node.inputs):
            if not tensor.size and tensor.data is None:
                raise Unsupported("a tensor is empty")
        primitives = _RULES[node.kind](node)
        for primitive in primitives:
            for tensor in (*primitive.reads(), primitive.output):
                _check_value(tensor)
    except (Unsupported, PrepareError) as error:
        raise Unsupported(f"{node.op}: {error}") from None
    return primitives


def _check_value(tensor: Tensor) -> None:
    if tensor.type not in ("FLOAT32", "INT8", "UINT8"):
        raise Unsupported(f"there is no kernel for {tensor.type}")
    if is_quantized(tensor):
        require_quantization(tensor)


def _rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _ending(node: Node, value: Expr = RESULT) -> tuple[Tensor, Expr]:
    """The first two fields of a `Computed`."""
    output = node.outputs[0]
    _check_value(output)
    return output, stored_in(output, value, activation_of(node))


def _on_one_grid(node: Node, *inputs: Tensor) -> None:
    """These operators work on stored values, which are real ones only if the scale is shared."""
    for tensor in inputs:
        if not all(same_grid(tensor, output) for output in node.outputs):
            raise Unsupported("its input and output differ in scale or zero point")


def _shaped(tensor: Tensor, shape: Shape) -> Tensor:
    return replace(tensor, index=-1, shape=shape, data=None)


# Layers with weights


def _parameters(weights: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if weights.data is None:
        raise Unsupported("its weights are computed at run time")
    if bias and bias.data is None:
        raise Unsupported("its bias is computed at run time")
    if bias and bias.type == "INT64":
        raise Unsupported("there is no kernel for an INT64 bias")
    return weights, bias


@_rule("FULLY_CONNECTED")
def _matmul(node: Node) -> list[Primitive]:
    return [MatMul(*_ending(node), node.inputs[0], *_parameters(node.inputs[1], node.operand(2)))]


@_rule("CONV_2D")
def _conv(node: Node) -> list[Primitive]:
    parameters = _parameters(node.inputs[1], node.operand(2))
    return [Conv(*_ending(node), node.inputs[0], *parameters, convolution.conv_windows(node))]


@_rule("DEPTHWISE_CONV_2D")
def _depthwise(node: Node) -> list[Primitive]:
    x, channels = node.inputs[0], node.outputs[0].shape[3]
    parameters, windows = (
        _parameters(node.inputs[1], node.operand(2)),
        convolution.conv_windows(node),
    )
    if channels == x.shape[3]:
        return [Depthwise(*_ending(node), x, *parameters, windows)]
    # With a depth multiplier, each input channel is repeated first.
    column = _shaped(x, (*x.shape, 1))
    repeated = _shaped(x, (*x.shape, channels // x.shape[3]))
    wide = _shaped(x, (*x.shape[:3], channels))
    return [
        Reshape(column, x),
        Map(repeated, stored_in(repeated, load(column))),
        Reshape(wide, repeated),
        Depthwise(*_ending(node), wide, *parameters, windows),
    ]


@_rule("TRANSPOSE_CONV", convolution.TRANSPOSE_BIAS)
def _transposed_conv(node: Node) -> list[Primitive]:
    x, weights, bias = convolution.transposed_operands(node)
    windows = convolution.transposed_windows(node, node.outputs[0].shape)
    return [TransposedConv(*_ending(node), x, *_parameters(weights, bias), windows)]


# Other layers


@_rule("MAX_POOL_2D", "AVERAGE_POOL_2D")
def _pool(node: Node) -> list[Primitive]:
    _on_one_grid(node, node.inputs[0])
    function = "max" if node.op == "MAX_POOL_2D" else "mean"
    return [Pool(*_ending(node), node.inputs[0], function, pool_windows(node))]


@_rule("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
def _reduce(node: Node) -> list[Primitive]:
    function = node.op.removeprefix("REDUCE_").lower()
    if function in ("max", "min"):
        _on_one_grid(node, node.inputs[0])
    return [Reduce(*_ending(node), node.inputs[0], function, reduced_axes(node))]


@_rule("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(node: Node) -> list[Primitive]:
    _on_one_grid(node, node.inputs[0])
    return [Resize(*_ending(node), node.inputs[0], samples(node, 1), samples(node, 2))]


@_rule("SOFTMAX")
def _softmax(node: Node) -> list[Primitive]:
    return [Softmax(*_ending(node), node.inputs[0], node.options["beta"])]


# Elementwise operators


def _leaky(x: Expr, alpha: Expr | float) -> Expr:
    return apply("max", x, 0) + apply("min", x, 0) * alpha


def _square(x: Expr) -> Expr:
    return x * x


_ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    "ADD": Expr.__add__,
    "SUB": Expr.__sub__,
    "MUL": Expr.__mul__,
    "DIV": Expr.__truediv__,
    "MAXIMUM": lambda a, b: apply("max", a, b),
    "MINIMUM": lambda a, b: apply("min", a, b),
    "SQUARED_DIFFERENCE": lambda a, b: _square(a - b),
    "PRELU": _leaky,
    "QUANTIZE": lambda x: x,
    "DEQUANTIZE": lambda x: x,
    "ABS": lambda x: apply("abs", x),
    "EXP": lambda x: apply("exp", x),
    "LOG": lambda x: apply("log", x),
    "SQRT": lambda x: apply("sqrt", x),
    "TANH": lambda x: apply("tanh", x),
    "LOGISTIC": lambda x: apply("logistic", x),
    "RSQRT": lambda x: Const(1) / apply("sqrt", x),
    "NEG": lambda x: x * -1,
    "SQUARE": _square,
    "HARD_SWISH": lambda x: x * (x * (1 / 6) + 0.5).clamp(0, 1),
}


@_rule(*_ELEMENTWISE)
def _elementwise(node: Node) -> list[Primitive]:
    if node.op in ("MAXIMUM", "MINIMUM"):
        _on_one_grid(node, *node.inputs)
    return [Map(*_ending(node, _ELEMENTWISE[node.op](*map(load, node.inputs))))]


@_rule(*CLAMPS)
def _clamp(node: Node) -> list[Primitive]:
    output, x = node.outputs[0], load(node.inputs[0])
    return [Map(output, stored_in(output, x, node.op))]


@_rule("LEAKY_RELU")
def _leaky_relu(node: Node) -> list[Primitive]:
    return [Map(*_ending(node, _leaky(load(node.inputs[0]), node.options["alpha"])))]


@_rule("CAST")
def _cast(node: Node) -> list[Primitive]:
    x, output = node.inputs[0], node.outputs[0]
    if output.type != "FLOAT32" or (scale_of(x), zero_of(x)) != (1, 0):
        raise Unsupported(f"there is no kernel that casts {x.type} to {output.type}")
    return [Map(output, load(x))]


# Moving data


@_rule("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def _reshape(node: Node) -> list[Primitive]:
    _on_one_grid(node, node.inputs[0])
    return [Reshape(node.outputs[0], node.inputs[0])]


@_rule("TRANSPOSE")
def _transpose(node: Node) -> list[Primitive]:
    _on_one_grid(node, node.inputs[0])
    return [Copy(node.outputs[0], (Piece(node.inputs[0], order=reshaping.permutation(node)),))]


@_rule("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _move_blocks(node: Node) -> list[Primitive]:
    x, order = node.inputs[0], reshaping.BLOCK_ORDER
    _on_one_grid(node, x)
    blocks = _shaped(x, reshaping.blocked_shape(node))
    moved = _shaped(x, tuple(blocks.shape[axis] for axis in order))
    return [
        Reshape(blocks, x),
        Copy(moved, (Piece(blocks, order=order),)),
        Reshape(node.outputs[0], moved),
    ]


@_rule(*slicing.SLICING)
def _slice(node: Node) -> list[Primitive]:
    x = node.inputs[slicing.sliced_input(node)]
    _on_one_grid(node, x)
    parts = zip(node.outputs, slicing.parts(node), strict=True)
    return [Copy(output, (Piece(x, take=region),)) for output, (region, _) in parts]


@_rule("CONCATENATION", "PACK")
def _join(node: Node) -> list[Primitive]:
    if node.op == "PACK":
        _on_one_grid(node, *node.inputs)
    axis, start, pieces = joining.join_axis(node), 0, []
    for x in (tensor for tensor in node.inputs if tensor.size):
        size = 1 if node.op == "PACK" else x.shape[axis]
        pieces.append(Piece(x, put=slicing.along(axis, start, size)))
        start += size
    return [Copy(node.outputs[0], tuple(pieces))]


@_rule("PAD", "PADV2")
def _pad(node: Node) -> list[Primitive]:
    x, value = node.inputs[0], node.operand(2)
    _on_one_grid(node, x, value or x)
    fill = load(value) if value else Const(0)
    if not isinstance(fill, Const):
        raise Unsupported("its padding value is computed at run time")
    return [Copy(node.outputs[0], (Piece(x, put=joining.interior(node)),), fill.value)]
