"""Rules for elementwise operators. Those with no 8-bit form in NNAPI go through float32."""

from depute.delegates.nnapi.builder import (
    FLOATS,
    FUSE_CODES,
    Builder,
    constant,
    fuse_code,
    rule,
    scale_product,
)
from depute.delegates.nnapi.graph import SIGNED, Grid, Operand
from depute.model import Node
from depute.ops.helpers.checks import require

NONE = FUSE_CODES["NONE"]


@rule("ADD", "SUB", "MUL", "DIV")
def arithmetic(b: Builder, node: Node) -> Operand:
    left, right, y = b.input(0), b.input(1), b.output
    too_fine = node.op == "MUL" and y.grid.scale <= scale_product(left, right)
    if y.grid.is_quantized and (node.op == "DIV" or too_fine):
        result = b.emit(node.op, b.real(left), b.real(right), fuse_code(node), shape=y.shape)
        return b.regrid(result, y.grid)
    return b.emit(node.op, left, right, fuse_code(node), shape=y.shape, grid=y.grid)


@rule("MAXIMUM", "MINIMUM")
def extreme(b: Builder, node: Node) -> Operand:
    left, right = b.input(0), b.input(1)
    require(left.grid == right.grid, "its inputs differ in scale or zero point")
    return b.emit(node.op, left, right, shape=b.output.shape)


@rule("POW")
def power(b: Builder, node: Node) -> Operand:
    return b.emit(node.op, b.input(0), b.input(1), shape=b.output.shape)


@rule("SQUARE", "SQUARED_DIFFERENCE")
def square(b: Builder, node: Node) -> Operand:
    x, y = b.real(b.input()), b.output
    if node.op == "SQUARED_DIFFERENCE":
        x = b.emit("SUB", x, b.real(b.input(1)), NONE, shape=y.shape)
    return b.regrid(b.emit("MUL", x, x, NONE), y.grid)


@rule("PRELU")
def prelu(b: Builder, node: Node) -> Operand:
    return b.emit(node.op, b.input(0), b.input(1), shape=b.output.shape, grid=b.output.grid)


@rule("LEAKY_RELU")
def leaky_relu(b: Builder, node: Node) -> Operand:
    x, alpha = b.input(), node.options["alpha"]
    slope = constant([alpha])
    if x.grid.is_quantized:  # one step, of just the right size
        require(alpha == 0 or 1e-9 < abs(alpha) < 1e9, f"its alpha is {alpha}")
        slope = constant([1 + (alpha > 0) - (alpha < 0)], Grid(x.grid.type, abs(alpha) or 1.0, 1))
    return b.emit("PRELU", x, slope, grid=b.output.grid)


@rule("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
def clamp(b: Builder, node: Node) -> Operand:
    x, grid, activation = b.input(), b.output.grid, node.op
    if activation == "RELU_0_TO_1":
        x, activation = b.emit("RELU", x), "RELU_N1_TO_1"
    if x.grid != grid:
        return b.regrid(x, grid, activation)
    return b.emit("RELU1" if activation == "RELU_N1_TO_1" else activation, x)


def fixed_grid(b: Builder, name: str) -> Grid:
    """NNAPI prescribes the output's scale for a few operations."""
    grid = b.output.grid
    require(grid.type == b.input().grid.type, "its input and its output differ in type")
    steps, zero_point = (256, 0) if name in ("LOGISTIC", "SOFTMAX") else (128, 128)
    wanted = Grid(grid.type, 1 / steps, zero_point - 128 * (grid.type == SIGNED))
    message = f"its output's range is not {'0' if steps == 256 else '-1'} to 1 in 256 steps"
    require(grid == wanted or not grid.is_quantized, message)
    return grid


@rule("LOGISTIC", "TANH", "L2_NORMALIZATION")
def bounded(b: Builder, node: Node) -> Operand:
    return b.emit(node.op, b.input(), grid=fixed_grid(b, node.op))


@rule("HARD_SWISH")
def hard_swish(b: Builder, node: Node) -> Operand:
    x, grid = b.input(), b.output.grid
    if b.level >= 30:
        return b.emit(node.op, x, grid=grid)
    x = b.real(x)
    gate = b.emit("ADD", x, constant([3]), FUSE_CODES["RELU6"])
    gate = b.emit("MUL", gate, constant([1 / 6]), NONE)
    return b.regrid(b.emit("MUL", x, gate, NONE), grid)


@rule("ABS", "ELU", "EXP", "FLOOR", "LOG", "NEG", "RSQRT", "SIN", "SQRT")
def function(b: Builder, node: Node) -> Operand:
    alpha = [1.0] if node.op == "ELU" else []
    return b.regrid(b.emit(node.op, b.real(b.input()), *alpha), b.output.grid)


@rule("QUANTIZE", "DEQUANTIZE")
def requantize(b: Builder, node: Node) -> Operand:
    require(all(t.type != "INT32" for t in (*node.inputs, *node.outputs)), "it has INT32 values")
    return b.regrid(b.input(), b.output.grid)


@rule("CAST")
def cast(b: Builder, node: Node) -> Operand:
    source, target = node.inputs[0].type, node.outputs[0].type
    is_defined = source in ("UINT8", "INT32") and target == "FLOAT32"
    require(is_defined, f"{source} to {target} is not supported")
    return b.emit(node.op, b.input(), grid=FLOATS)
