"""For each operator, a function that adds one random instance of it to a graph."""

import struct
import zlib
from functools import partial

import numpy as np
from flatbuffers import flexbuffers

from tests.support.graphs import Graph, grid

FLOAT, EIGHT_BIT = ("FLOAT32",), ("INT8", "UINT8")
REAL = FLOAT + EIGHT_BIT

# (operator, tensor type) -> function
CASES = {}


def case(*operators, types=REAL):
    def register(build):
        CASES.update({(op, type): partial(build, op=op) for op in operators for type in types})
        return build

    return register


def instances(op, type, count, first=0):
    for number in range(first, first + count):
        graph = Graph(type, [zlib.crc32(f"{op} {type}".encode()), number], stale=True)
        CASES[op, type](graph)
        yield graph


def depth(g):
    """Often next to a multiple of a vector's or a tile's width."""
    return g.pick(g.number(1, 9), g.pick(8, 16, 24, 32, 48, 64, 96, 128) + g.number(-1, 1))


def shape(g, low=0, high=5):
    sizes = [g.number(1, 4) for _ in range(g.number(low, high))]
    if sizes:
        sizes[g.pick(-1, -1, g.number(0, len(sizes) - 1))] = depth(g)
    return sizes


def activation(g):
    return dict(fused_activation_function=g.pick("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"))


def window(g, dilated=True):
    """(taps, image size, options)"""
    taps = [g.pick(1, 1, 2, 3, 3, 3, 5, 7), g.pick(1, 1, 2, 3, 3, 3, 5, 11, 19)]
    taps = g.pick(taps, [taps[0]] * 2)
    options = dict(padding=g.pick("SAME", "VALID"), **activation(g))
    sizes = []
    for axis, count in zip("hw", taps, strict=True):
        options[f"stride_{axis}"], dilation = (
            g.pick(1, 1, 2, 3),
            g.pick(1, 1, 2, 3) if dilated else 1,
        )
        if dilated:
            options[f"dilation_{axis}_factor"] = dilation
        least = (count - 1) * dilation + 1 if options["padding"] == "VALID" else 1
        sizes.append(least + g.number(0, 8 if axis == "h" else 25))
    return taps, [g.pick(1, 1, 2), *sizes], options


@case("CONV_2D", types=(*REAL, "INT16"))
def conv(g, op):
    taps, image, options = window(g)
    groups, inputs = 1 if g.type == "INT16" else g.pick(1, 1, 1, 2, 3), depth(g)
    x = g.input([*image, inputs * groups])
    g.add(op, x, *g.parameters(x, [depth(g) * groups, *taps, inputs]), **options)


@case("DEPTHWISE_CONV_2D", types=(*REAL, "INT16"))
def depthwise(g, op):
    taps, image, options = window(g)
    x, multiplier = g.input([*image, depth(g)]), g.pick(1, 1, 1, 2, 3)
    parameters = g.parameters(x, [1, *taps, x.shape[3] * multiplier], axis=3)
    g.add(op, x, *parameters, depth_multiplier=multiplier, **options)


@case("TRANSPOSE_CONV")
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


@case("FULLY_CONNECTED", types=(*REAL, "INT16"))
def fully_connected(g, op):
    x = g.input([*(g.number(1, 7) for _ in range(g.number(1, 3))), depth(g)])
    keep = g.pick(False, True)
    row = x.shape[-1] * (1 if keep else g.pick(1, x.shape[-2]))
    weights, bias = g.parameters(x, [depth(g), row], per_channel=g.pick(False, True))
    g.add(op, x, weights, g.pick(bias, None), keep_num_dims=keep, **activation(g))


@case("MAX_POOL_2D", "AVERAGE_POOL_2D", types=(*REAL, "INT16"))
def pool(g, op):
    (height, width), image, options = window(g, dilated=False)
    x = g.input([*image, depth(g)])
    g.add(op, x, like=x, filter_height=height, filter_width=width, **options)


def broadcastable(g, full):
    part = [g.pick(size, 1) for size in full][g.number(0, len(full)) :]
    return g.pick(full, part)


@case("ADD", "SUB", "MUL", types=(*REAL, "INT32"))
@case("DIV", "FLOOR_DIV", types=(*FLOAT, "INT32"))
@case("SQUARED_DIFFERENCE", types=(*FLOAT, "INT8"))
def arithmetic(g, op):
    full, divides = shape(g, high=4), "DIV" in op
    a, low = g.input(broadcastable(g, full)), 1 if divides else -4
    b = g.pick(g.input, g.random_constant)(broadcastable(g, full), low=low)
    options = activation(g) if op in ("ADD", "SUB", "MUL", "DIV") else {}
    g.add(op, *((a, b) if divides else g.pick((a, b), (b, a))), **options)


@case("MAXIMUM", "MINIMUM")
def extreme(g, op):
    full = shape(g, high=4)
    a = g.input(broadcastable(g, full))
    g.add(op, a, g.input(broadcastable(g, full), quantization=a.quantization), like=a)


@case("PRELU")
def prelu(g, op):
    x = g.input(shape(g, 2, 4))
    g.add(op, x, g.random_constant(broadcastable(g, x.shape[1:]) or [1], -1, 1))


@case("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH")
@case("ABS", "EXP", types=(*FLOAT, "INT8"))
@case("NEG", "SQUARE", types=FLOAT)
def unary(g, op):
    g.add(op, g.input(shape(g)))


@case("LOG", "SQRT", "RSQRT", types=(*FLOAT, "INT8"))
def positive_unary(g, op):
    g.add(op, g.input(shape(g), low=0.05))


@case("LEAKY_RELU")
def leaky_relu(g, op):
    g.add(op, g.input(shape(g)), alpha=float(np.float32(g.rng.uniform(0, 1.5))))


def fixed_output(g, scale, unsigned_zero):
    zero = unsigned_zero - 128 * (g.type == "INT8")
    return dict(quantization=g.type != "FLOAT32" and grid(scale, zero))


@case("LOGISTIC", "TANH")
def squash(g, op):
    out = fixed_output(g, 1 / 256, 0) if op == "LOGISTIC" else fixed_output(g, 1 / 128, 128)
    g.add(op, g.input(shape(g)), out=out)


@case("SOFTMAX")
def softmax(g, op):
    g.add(op, g.input(shape(g, 1, 4)), out=fixed_output(g, 1 / 256, 0), beta=g.pick(1.0, 0.5, 3.0))


@case("QUANTIZE")
def quantize(g, op):
    g.add(op, g.input(shape(g)), out=dict(type=g.pick(*EIGHT_BIT)))


@case("DEQUANTIZE", types=(*EIGHT_BIT, "INT16", "FLOAT16"))
def dequantize(g, op):
    g.add(op, g.input(shape(g)), out=dict(type="FLOAT32"))


@case("CAST", types=(*REAL, "INT32"))
def cast(g, op):
    target = "FLOAT32" if g.type in EIGHT_BIT else g.pick("INT32", "INT64", "BOOL", "FLOAT32")
    x = g.input(shape(g), quantization=False, low=0 if g.type == "UINT8" else -100, high=100)
    g.add(op, x, out=dict(type=target))


@case("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", types=(*REAL, "INT32"))
def reduction(g, op):
    x = g.input(shape(g, 1), low=0 if op == "SUM" else -4)
    rank = len(x.shape)
    axes = g.constant([g.number(-rank, rank - 1) for _ in range(g.number(1, 3))])
    terms = np.prod([x.shape[axis] for axis in set((axes.data % rank).tolist())])
    out = dict(out=dict(reach=3 * terms if op == "SUM" else 3))
    g.add(op, x, axes, keep_dims=g.pick(False, True), **(dict(like=x) if "REDUCE" in op else out))


@case("ARG_MAX", "ARG_MIN")
def arg_extreme(g, op):
    x, type = g.input(shape(g, 1)), g.pick("INT32", "INT64")
    axis = g.constant(g.number(-len(x.shape), len(x.shape) - 1))
    g.add(op, x, axis, out=dict(type=type), output_type=type)


@case("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(g, op):
    x = g.input([g.pick(1, 2), g.number(1, 9), g.number(1, 9), depth(g)])
    options = g.pick({}, dict(align_corners=True), dict(half_pixel_centers=True))
    g.add(op, x, g.constant([g.number(1, 20), g.number(1, 20)]), like=x, **options)


@case("RESHAPE", types=(*REAL, "INT32"))
def reshape(g, op):
    x = g.input(shape(g, 1))
    sizes = [-1, *g.rng.permutation(x.shape).tolist()[1:]]
    if g.pick(False, True):
        g.add(op, x, g.constant(sizes), like=x)
    else:
        g.add(op, x, like=x, new_shape=tuple(sizes))


@case("SQUEEZE")
def squeeze(g, op):
    x = g.input(shape(g))
    g.add(op, x, like=x, squeeze_dims=tuple(i for i, n in enumerate(x.shape) if n == 1)[::2])


@case("EXPAND_DIMS")
def expand_dims(g, op):
    x = g.input(shape(g))
    g.add(op, x, g.constant([g.number(-len(x.shape) - 1, len(x.shape))]), like=x)


@case("TRANSPOSE")
def transpose(g, op):
    x = g.input(shape(g, 1, 6))
    g.add(op, x, g.constant(g.rng.permutation(len(x.shape)).tolist()), like=x)


@case("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def blocks(g, op):
    block, height, width = g.number(1, 3), g.number(1, 4), g.number(1, 4)
    wide = [height, width, depth(g) * block**2]
    x = g.input(
        [2, *(wide if op == "DEPTH_TO_SPACE" else [height * block, width * block, depth(g)])]
    )
    g.add(op, x, like=x, block_size=block)


@case("SLICE")
def slice_(g, op):
    x = g.input(shape(g, 1))
    begin = [g.number(0, size - 1) for size in x.shape]
    sizes = [g.pick(-1, g.number(1, n - first)) for first, n in zip(begin, x.shape, strict=True)]
    g.add(op, x, g.constant(begin), g.constant(sizes), like=x)


@case("STRIDED_SLICE", types=(*REAL, "INT32"))
def strided_slice(g, op):
    x, entries = g.input(shape(g, 1, 4)), []
    masks = dict.fromkeys(["begin", "end", "shrink_axis", "new_axis", "ellipsis"], 0)
    special, where = g.pick(None, None, "new_axis", "ellipsis"), g.number(0, len(x.shape) - 1)
    for axis, size in enumerate(x.shape):
        if special and axis == where:
            masks[special] |= 1 << len(entries)
            entries.append((0, 0, 1))
            if special == "ellipsis":
                continue
        first, last = sorted([g.number(0, size - 1), g.number(0, size - 1)])
        forward = (g.pick(first, first - size), last + g.pick(1, 5), g.number(1, 3))
        backward = (last, first - size - 1, -g.number(1, 3))
        mask = g.pick(None, "begin", "end", "shrink_axis")
        if mask:
            masks[mask] |= 1 << len(entries)
        entries.append(
            (first, first + 1, 1) if mask == "shrink_axis" else g.pick(forward, backward)
        )
    operands = [g.constant(list(column)) for column in zip(*entries, strict=True)]
    g.add(op, x, *operands, like=x, **{f"{name}_mask": bits for name, bits in masks.items()})


@case("SPLIT", "SPLIT_V", "UNPACK")
def split(g, op):
    sizes, count = shape(g, 1, 4), g.number(2, 4)
    axis = g.number(-len(sizes), len(sizes) - 1)
    parts = [g.number(1, 9) for _ in range(count)]
    sizes[axis] = {"SPLIT": count * parts[0], "SPLIT_V": sum(parts), "UNPACK": count}[op]
    x = g.input(sizes)
    if op == "UNPACK":
        g.add(op, x, like=x, count=count, num=count, axis=axis)
    elif op == "SPLIT":
        g.add(op, g.constant(axis), x, like=x, count=count, num_splits=count)
    else:
        parts = g.constant([g.pick(-1, parts[0]), *parts[1:]])
        g.add(op, x, parts, g.constant(axis), like=x, count=count, num_splits=count)


@case("CONCATENATION", "PACK", types=(*REAL, "INT32"))
def join(g, op):
    x = g.input(shape(g, 1, 4))
    axis, parts = g.number(-len(x.shape), len(x.shape) - 1), [x]
    own_scales = op == "CONCATENATION" and g.type == "UINT8"
    for _ in range(g.number(0, 3)):
        sizes = list(x.shape)
        sizes[axis] = sizes[axis] if op == "PACK" else g.number(1, 20)
        make = g.pick(g.input, g.random_constant)
        parts.append(make(sizes, quantization=None if own_scales else x.quantization))
    g.add(op, *parts, like=x, axis=axis, **(dict(values_count=len(parts)) if op == "PACK" else {}))


@case("PAD", "PADV2")
def pad(g, op):
    x = g.input(shape(g, 1))
    amounts = g.constant([[g.pick(0, 0, 1, 3), g.pick(0, 0, 2)] for _ in x.shape])
    value = [g.random_constant([1], quantization=x.quantization)] if op == "PADV2" else []
    g.add(op, x, amounts, *value, like=x)


@case("GATHER", types=(*REAL, "INT32"))
def gather(g, op):
    x = g.input(shape(g, 1, 4))
    axis = g.number(0, len(x.shape) - 1)
    batch = g.number(0, axis)
    sizes = [*x.shape[:batch], *shape(g, 0, 1)]
    indices = g.input(sizes, g.pick("INT32", "INT64"), low=0, high=x.shape[axis])
    g.add(op, x, indices, like=x, axis=axis, batch_dims=batch)


@case("GATHER_ND")
def gather_nd(g, op):
    x = g.input(shape(g, 1, 4))
    limits = x.shape[: g.number(1, len(x.shape))]
    g.add(
        op, x, g.feed(g.rng.integers(0, limits, [*shape(g, 0, 2), len(limits)], np.int32)), like=x
    )


@case("RFFT2D", types=FLOAT)
def rfft2d(g, op):
    x = g.input([g.number(1, 3), g.number(1, 5), g.number(1, 40)], low=-0.1, high=0.1)
    g.add(op, x, g.constant([g.pick(1, 2, 4), g.pick(2, 8, 32)]), out=dict(type="COMPLEX64"))


@case("COMPLEX_ABS", types=FLOAT)
def complex_abs(g, op):
    real, imaginary = g.rng.uniform(-4, 4, [2, *shape(g, 1)])
    g.add(op, g.feed((real + 1j * imaginary).astype(np.complex64)))


@case("SHAPE", types=FLOAT)
def shape_of(g, op):
    type = g.pick("INT32", "INT64")
    g.add(op, g.input(shape(g, 1)), out=dict(type=type), out_type=type)


@case("TFLite_Detection_PostProcess", types=("FLOAT32", "UINT8"))
def detection(g, op):
    count, classes, regular = g.number(100, 200), g.number(1, 5), g.pick(False, True)
    options = dict(
        max_detections=g.number(1, 8),
        max_classes_per_detection=1,
        detections_per_class=g.number(1, 6),
        use_regular_nms=regular,
        nms_score_threshold=0.3,
        nms_iou_threshold=float(g.rng.uniform(0.3, 0.7)),
        num_classes=classes,
        **dict(y_scale=10.0, x_scale=10.0, h_scale=5.0, w_scale=5.0),
    )
    boxes, scores = (
        g.input([1, count, 4]),
        g.input([1, count, classes + g.pick(0, 1)], low=0, high=1),
    )
    operands = boxes, scores, g.random_constant([count, 4], 0.1, 1)
    custom = bytes(flexbuffers.Dumps(options))
    g.add(op, *operands, out=dict(type="FLOAT32"), count=4, custom=custom)
