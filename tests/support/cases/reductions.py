import numpy as np

from tests.support.cases.table import (
    BOOL,
    EIGHT_BIT,
    FLOAT,
    HALF,
    INDEX,
    INTEGERS,
    REAL,
    case,
    depth,
    fixed_output,
    shape,
    window,
)


@case("MAX_POOL_2D", "AVERAGE_POOL_2D")
@case("L2_POOL_2D", types=FLOAT)
def pool(g, op):
    (height, width), image, options = window(g, dilated=False)
    x = g.input([*image, depth(g)])
    g.add(op, x, like=x, filter_height=height, filter_width=width, **options)


@case("SOFTMAX", types=(*REAL, *HALF))
def softmax(g, op):
    g.add(op, g.input(shape(g, 1, 4)), out=fixed_output(g, 1 / 256, 0), beta=g.pick(1.0, 0.5, 3.0))


@case("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", types=(*REAL, *INDEX))
@case("REDUCE_ANY", "REDUCE_ALL", types=BOOL)
def reduction(g, op):
    x = g.input(shape(g, 1), low=0 if op == "SUM" else -4)
    rank = len(x.shape)
    axes = g.constant([g.number(-rank, rank - 1) for _ in range(g.number(1, 3))])
    terms = np.prod([x.shape[axis] for axis in set((axes.data % rank).tolist())])
    out = dict(out=dict(reach=3 * terms if op == "SUM" else 3))
    g.add(op, x, axes, keep_dims=g.pick(False, True), **(dict(like=x) if "REDUCE" in op else out))


@case("ARG_MAX", "ARG_MIN", types=(*REAL, *INDEX, *BOOL))
def arg_extreme(g, op):
    x, type = g.input(shape(g, 1)), g.pick("INT32", "INT64")
    axis = g.constant(g.number(-len(x.shape), len(x.shape) - 1))
    g.add(op, x, axis, out=dict(type=type), output_type=type)


@case("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(g, op):
    x = g.input([g.pick(1, 2), g.number(1, 9), g.number(1, 9), depth(g)])
    options = g.pick({}, dict(align_corners=True), dict(half_pixel_centers=True))
    g.add(op, x, g.constant([g.number(1, 20), g.number(1, 20)]), like=x, **options)


@case("REDUCE_PROD", types=(*FLOAT, *INDEX))
def product(g, op):
    x = g.input([*shape(g, 0, 2), g.number(1, 12), g.number(1, 12)], low=-2.5, high=2.5)
    g.add(op, x, g.constant([g.pick(-1, -2)]), keep_dims=g.pick(False, True))


@case("REDUCE_PROD", types=("INT8", "INT16"))
def quantized_product(g, op):
    g.add(op, g.input([depth(g), 2], low=-2, high=2), g.constant([1]))


@case("CUMSUM", types=(*FLOAT, *INDEX))
def cumsum(g, op):
    x = g.input(shape(g, 1), low=0)
    axis = g.constant(g.number(-len(x.shape), len(x.shape) - 1))
    g.add(op, x, axis, exclusive=g.pick(False, True), reverse=g.pick(False, True))


@case("LOG_SOFTMAX", "L2_NORMALIZATION", types=(*FLOAT, *EIGHT_BIT))
def normalization(g, op):
    out = fixed_output(g, 1 / 16, 255) if op == "LOG_SOFTMAX" else fixed_output(g, 1 / 128, 128)
    g.add(op, g.input(shape(g, 1, 4)), out=out)


@case("LOCAL_RESPONSE_NORMALIZATION", types=FLOAT)
def local_response(g, op):
    options = dict(radius=g.number(0, 5), bias=2.0, alpha=0.25, beta=g.pick(0.5, 0.75))
    g.add(op, g.input([1, 2, 3, depth(g)]), **options)


@case("TOPK_V2", types=(*REAL, *INDEX))
def top_k(g, op):
    x = g.input(shape(g, 1, 3))
    out = [dict(quantization=x.quantization or False), dict(type="INT32")]
    g.add(op, x, g.constant(g.number(1, x.shape[-1])), out=out)


@case("UNIQUE", types=(*REAL, *INDEX))
def unique(g, op):
    x, type = g.input([depth(g)]), g.pick(*INDEX)
    out = [dict(quantization=x.quantization or False), dict(type=type)]
    g.add(op, x, out=out, idx_out_type=type)


@case("WHERE", types=(*FLOAT, *INTEGERS, *BOOL))
def where(g, op):
    g.add(op, g.input(shape(g, 1)), out=dict(type="INT64"))


def computation(g, op):
    """A subgraph of one node, or of none, on two scalars."""
    inner = type(g)(g.type)
    a, b = inner.input([]), inner.input([])
    return g.callee(inner, inner.add(op, a, b) if op else b)


@case("REDUCE_WINDOW", "STABLEHLO_REDUCE_WINDOW", types=(*FLOAT, *INDEX))
def reduce_window(g, op):
    x, start = g.input([g.number(5, 9) for _ in range(g.number(1, 3))]), g.random_constant([1])
    taps, strides, dilations, spread = ([g.number(1, 2) for _ in x.shape] for _ in range(4))
    if op == "REDUCE_WINDOW":
        window = (g.constant(np.int64(each).copy()) for each in (taps, strides, dilations))
        g.add(op, x, start, *window, reduce_function=g.number(1, 4))
        return
    options = dict(window_dimensions=taps, window_strides=strides, window_dilations=dilations)
    options |= dict(base_dilations=spread, padding=[g.number(-1, 2) for _ in x.shape * 2])
    body = computation(g, g.pick("STABLEHLO_ADD", "STABLEHLO_MAXIMUM", "MUL"))
    g.add(op, x, start, body_subgraph_index=body, **options)
