import struct

import numpy as np

from depute.model.graph import Blocks, Quantization
from tests.support.cases.table import (
    FLOAT,
    REAL,
    activation,
    case,
    depth,
    shape,
    window,
)
from tests.support.graphs import packed

HYBRID = ("FLOAT32/INT8", "FLOAT32/INT4")
NIBBLES = ("INT8/INT4", "INT16/INT4")


@case("CONV_2D", types=(*REAL, *HYBRID, *NIBBLES))
def conv(g, op):
    taps, image, options = window(g)
    groups, inputs = 1 if g.type == "INT16" else g.pick(1, 1, 1, 2, 3), depth(g)
    x = g.input([*image, inputs * groups])
    per_channel = groups > 1 or g.type != "FLOAT32" or g.pick(False, True)
    g.add(op, x, *g.parameters(x, [depth(g) * groups, *taps, inputs], 0, per_channel), **options)


@case("DEPTHWISE_CONV_2D", types=(*REAL, *HYBRID, *NIBBLES))
def depthwise(g, op):
    taps, image, options = window(g)
    x, multiplier = g.input([*image, depth(g)]), g.pick(1, 1, 1, 2, 3)
    parameters = g.parameters(x, [1, *taps, x.shape[3] * multiplier], axis=3)
    g.add(op, x, *parameters, depth_multiplier=multiplier, **options)


@case("TRANSPOSE_CONV", types=(*REAL, "FLOAT32/INT8"))
def transpose_conv(g, op):
    taps, (batch, *sizes), options = window(g, dilated=False)
    options["fused_activation_function"] = g.pick("NONE", "RELU")
    strides, channels = (options["stride_h"], options["stride_w"]), depth(g)
    spans = (1, 1) if options["padding"] == "SAME" else taps
    smaller = [(n - k) // s + 1 for n, k, s in zip(sizes, spans, strides, strict=True)]
    x = g.input([batch, *smaller, depth(g)])
    weights, bias = g.parameters(x, [channels, *taps, x.shape[3]])
    g.add(op, g.constant([batch, *sizes, channels]), weights, x, *g.pick([bias], []), **options)


@case("Convolution2DTransposeBias", types=FLOAT)
def transpose_bias(g, op):
    g.stale = False  # XNNPACK checks the stored shape instead of inferring one
    padding, stride = g.pick(1, 2), g.pick(1, 2)
    taps = stride if padding == 1 else g.number(stride, 4)
    x = g.input([1, g.number(1, 9), g.number(1, 9), depth(g)])
    parameters = g.parameters(x, [depth(g), taps, taps, x.shape[3]])
    g.add(op, x, *parameters, custom=struct.pack("<3i", padding, stride, stride))


@case("FULLY_CONNECTED", types=(*REAL, *HYBRID, *NIBBLES, "FLOAT32/INT2", "INT8/INT2"))
def fully_connected(g, op):
    x = g.input([*(g.number(1, 7) for _ in range(g.number(1, 3))), depth(g)])
    keep = g.pick(False, True)
    row = x.shape[-1] * (1 if keep else g.pick(1, x.shape[-2]))
    per_channel = g.pick(False, True)
    weights, bias = g.parameters(x, [depth(g), row], per_channel=per_channel)
    # With a scale for each channel and no zero point, LiteRT's own kernel differs from XNNPACK.
    options = dict(
        keep_num_dims=keep, asymmetric_quantize_inputs=g.pick(False, True) or per_channel
    )
    g.add(op, x, weights, g.pick(bias, None), **options, **activation(g))


@case("FULLY_CONNECTED", types=["FLOAT32/computed"])
def computed_weights(g, op):
    x, channels = g.input([g.number(1, 9), depth(g)], low=-1, high=1), depth(g)
    g.add(op, x, g.input([channels, x.shape[1]], low=-1, high=1), g.input([channels]))


def blockwise(g, rows):
    size, count = g.pick(32, 64), g.number(1, 4)
    scales = g.constant(np.float16(g.rng.uniform(0.01, 0.03, [rows, count])))
    blocks = Quantization(np.float32([]), np.int64([]), 0, Blocks(scales.index, -1, size))
    shape = rows, size * count
    return g.tensor(shape, "INT4", blocks, packed(g.rng.integers(-8, 8, shape), 4))


@case("FULLY_CONNECTED", types=["FLOAT32/blocks"])
def blockwise_weights(g, op):
    weights = blockwise(g, 4 * g.number(1, 9))
    g.add(op, g.input([g.number(1, 5), weights.shape[1]]), weights, g.input(weights.shape[:1]))


@case("EMBEDDING_LOOKUP", types=(*FLOAT, *HYBRID, "FLOAT32/INT2", "FLOAT32/blocks", "INT8"))
def embedding(g, op):
    rows = g.number(2, 20)
    ids = g.input([g.number(1, 9)], "INT32", low=0, high=rows)
    if g.variant == "blocks":
        table = blockwise(g, rows)
    elif g.variant:
        table, _ = g.parameters(g.tensor([]), [rows, 4 * depth(g)], 0, g.pick(False, True))
    else:
        table = g.random_constant([rows, *shape(g, 1, 2)])
    g.add(op, ids, table, like=None if g.variant else table)


@case("BATCH_MATMUL", types=(*FLOAT, "INT8", "INT16", "FLOAT32/INT8"))
def batch_matmul(g, op):
    rows, inner, columns = g.number(1, 15), depth(g), depth(g)
    adj_x, adj_y, batches = g.pick(False, True), g.pick(False, True), shape(g, 0, 2)[:2]
    # With two batch axes, LiteRT's dynamic-range kernel takes the wrong rows' scales.
    batches = [min(size, 3) for size in batches[: 1 if g.variant else 2]]
    a = g.input([*batches, *[rows, inner][:: -1 if adj_x else 1]])
    sizes = [inner, columns][:: -1 if adj_y else 1]
    if g.variant:
        b, _ = g.parameters(a, sizes, int(not adj_y), per_channel=False)
    else:
        others = g.pick([], [g.pick(size, 1) for size in batches])
        b = g.pick(g.input, g.random_constant)([*others, *sizes], low=-0.4, high=0.4)
    g.add(op, a, b, adj_x=adj_x, adj_y=adj_y, asymmetric_quantize_inputs=g.pick(False, True))


@case("CONV_3D", "CONV_3D_TRANSPOSE", types=FLOAT)
def conv3d(g, op):
    taps, strides = ([g.number(1, 3) for _ in range(3)] for _ in range(2))
    options = dict(zip(("stride_d", "stride_h", "stride_w"), strides, strict=True))
    options |= dict(padding=g.pick("SAME", "VALID"), dilation_w_factor=1, **activation(g))
    sizes, depths = [g.number(3, 6) for _ in range(3)], [g.number(1, 5), g.number(1, 5)]
    weights = g.random_constant([*taps, *depths], -0.3, 0.3)
    if op == "CONV_3D":
        g.add(op, g.input([2, *sizes, depths[0]]), weights, g.input(depths[1:]), **options)
        return
    spans = (1, 1, 1) if options["padding"] == "SAME" else taps
    smaller = [(n - k) // s + 1 for n, k, s in zip(sizes, spans, strides, strict=True)]
    x, larger = g.input([2, *smaller, depths[1]]), g.constant([2, *sizes, depths[0]])
    g.add(op, larger, weights, x, g.input(depths[:1]), **options)
