"""Rules for operators that work along axes."""

import math

import numpy as np

from depute.delegates.nnapi.builder import FUSE_CODES, INTEGERS, Builder, constant, rule
from depute.delegates.nnapi.graph import Grid, Operand
from depute.delegates.nnapi.rules.elementwise import fixed_grid
from depute.delegates.nnapi.rules.images import VALID
from depute.delegates.nnapi.rules.layers import bias_grid
from depute.model import Node
from depute.ops.helpers.checks import require
from depute.ops.reductions.reduction import arg_axis, reduced_axes

ARG_EXTREMES = {"ARG_MAX": "ARGMAX", "ARG_MIN": "ARGMIN"}
# More 8-bit terms could overflow a sum of 32 bits.
_MAX_TERMS = 1 << 23


@rule("SOFTMAX")
def softmax(b: Builder, node: Node) -> Operand:
    x, beta = b.input(), float(node.options["beta"])
    require(beta > 0, f"its beta is {beta}")
    if b.level < 29 and len(x.shape) not in (2, 4):
        x = b.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
    return b.emit(node.op, x, beta, grid=fixed_grid(b, node.op))


@rule("LOG_SOFTMAX")
def log_softmax(b: Builder, node: Node) -> Operand:
    x = b.real(b.input())
    return b.regrid(b.emit(node.op, x, 1.0, len(x.shape) - 1), b.output.grid)


@rule("LOCAL_RESPONSE_NORMALIZATION")
def local_response(b: Builder, node: Node) -> Operand:
    x, options = b.input(), node.options
    require(len(x.shape) == 4 and options["bias"], "its rank is not 4, or its bias is 0")
    numbers = (float(options[name]) for name in ("bias", "alpha", "beta"))
    return b.emit(node.op, x, min(options["radius"], x.shape[3]), *numbers)


@rule("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
def reduce(b: Builder, node: Node) -> Operand:
    x, grid, axes = b.input(), b.output.grid, reduced_axes(node)
    require(axes, "it reduces no axis")
    is_plain_mean = node.op == "MEAN" and x.grid == grid and b.level >= 29
    if not grid.is_quantized or is_plain_mean or node.op in ("REDUCE_MAX", "REDUCE_MIN"):
        return _reduced(b, node, x)
    if node.op != "REDUCE_PROD" and axes[-1] - axes[0] == len(axes) - 1:
        return _as_depthwise(b, node, x, axes)
    return b.regrid(_reduced(b, node, b.real(x)), grid)


def _reduced(b: Builder, node: Node, x: Operand) -> Operand:
    """Drivers differ on a result without axes, so that one keeps them."""
    shape = node.outputs[0].shape or (1,) * len(x.shape)
    keeps = len(shape) == len(x.shape)
    name = "REDUCE_SUM" if node.op == "SUM" else node.op
    return b.emit(name, x, reduced_axes(node), int(keeps) if name == "MEAN" else keeps, shape=shape)


def _as_depthwise(b: Builder, node: Node, x: Operand, axes: tuple[int, ...]) -> Operand:
    """NNAPI's 8-bit MEAN keeps its input's scale, so a finer output would get coarse values."""
    before, terms, after = x.shape[: axes[0]], x.shape[axes[0] : axes[-1] + 1], x.shape[axes[-1] :]
    batches, count, depth = math.prod(before), math.prod(terms), math.prod(after[1:])
    require(count < _MAX_TERMS, f"it sums {count} values")
    window = count // terms[-1], terms[-1]
    scale = float(np.float32(1 / count if node.op == "MEAN" else 1))
    ones = constant(np.ones((1, *window, depth), np.uint8), Grid(x.grid.type, scale))
    bias = constant(np.zeros(depth), bias_grid(b, x, ones))
    arguments = b.reshape(x, (batches, *window, depth)), ones, bias, VALID, 1, 1, 1
    shape, grid = (batches, 1, 1, depth), b.output.grid
    return b.emit("DEPTHWISE_CONV_2D", *arguments, FUSE_CODES["NONE"], shape=shape, grid=grid)


@rule(*ARG_EXTREMES)
def arg_extreme(b: Builder, node: Node) -> Operand:
    x, axis, shape = b.input(), arg_axis(node), node.outputs[0].shape
    if not shape:
        x, axis, shape = b.reshape(x, (1, x.size)), 1, (1,)
    return b.emit(ARG_EXTREMES[node.op], x, axis, shape=shape, grid=INTEGERS)
