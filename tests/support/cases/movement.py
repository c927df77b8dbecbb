import numpy as np

from tests.support.cases.table import (
    ANY,
    EIGHT_BIT,
    FLOAT,
    INDEX,
    case,
    depth,
    shape,
)


@case("RESHAPE", types=ANY)
def reshape(g, op):
    x = g.input(shape(g, 1))
    sizes = [-1, *g.rng.permutation(x.shape).tolist()[1:]]
    if g.pick(False, True):
        g.add(op, x, g.constant(sizes), like=x)
    else:
        g.add(op, x, like=x, new_shape=tuple(sizes))


@case("SQUEEZE", types=ANY)
def squeeze(g, op):
    x = g.input(shape(g))
    g.add(op, x, like=x, squeeze_dims=tuple(i for i, n in enumerate(x.shape) if n == 1)[::2])


@case("EXPAND_DIMS", types=ANY)
def expand_dims(g, op):
    x = g.input(shape(g))
    g.add(op, x, g.constant([g.number(-len(x.shape) - 1, len(x.shape))]), like=x)


@case("TRANSPOSE", types=ANY)
def transpose(g, op):
    x = g.input(shape(g, 1, 6))
    g.add(op, x, g.constant(g.rng.permutation(len(x.shape)).tolist()), like=x)


@case("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", types=ANY)
def blocks(g, op):
    block, height, width = g.number(1, 3), g.number(1, 4), g.number(1, 4)
    wide = [height, width, depth(g) * block**2]
    x = g.input(
        [2, *(wide if op == "DEPTH_TO_SPACE" else [height * block, width * block, depth(g)])]
    )
    g.add(op, x, like=x, block_size=block)


@case("SLICE", types=ANY)
def slice_(g, op):
    x = g.input(shape(g, 1))
    begin = [g.number(0, size - 1) for size in x.shape]
    sizes = [g.pick(-1, g.number(1, n - first)) for first, n in zip(begin, x.shape, strict=True)]
    g.add(op, x, g.constant(begin), g.constant(sizes), like=x)


@case("STRIDED_SLICE", types=ANY)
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


@case("SPLIT", "SPLIT_V", "UNPACK", types=ANY)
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


@case("CONCATENATION", "PACK", types=ANY)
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


@case("PAD", "PADV2", types=ANY)
def pad(g, op):
    x = g.input(shape(g, 1))
    amounts = g.constant([[g.pick(0, 0, 1, 3), g.pick(0, 0, 2)] for _ in x.shape])
    value = [g.random_constant([1], quantization=x.quantization)] if op == "PADV2" else []
    g.add(op, x, amounts, *value, like=x)


@case("SHAPE", "RANK", types=FLOAT)
def shape_of(g, op):
    type = "INT32" if op == "RANK" else g.pick(*INDEX)
    g.add(op, g.input(shape(g, 1)), out=dict(type=type), out_type=type)


@case("MIRROR_PAD", types=ANY)
def mirror_pad(g, op):
    x, mode = g.input(shape(g, 1, 4)), g.pick("REFLECT", "SYMMETRIC")
    most = [min(size - (mode == "REFLECT"), 3) for size in x.shape]
    g.add(op, x, g.constant([[g.number(0, n), g.number(0, n)] for n in most]), like=x, mode=mode)


@case("STABLEHLO_PAD", types=(*FLOAT, *INDEX))
def general_pad(g, op):
    x = g.input([g.number(4, 7) for _ in range(g.number(1, 3))])
    low, high, gaps = ([g.number(least, 2) for _ in x.shape] for least in (-1, -2, 0))
    g.add(op, x, g.input([]), edge_padding_low=low, edge_padding_high=high, interior_padding=gaps)


@case("DILATE", types=(*FLOAT, *INDEX))
def dilate(g, op):
    x = g.input(shape(g, 1, 3))
    g.add(op, x, g.constant([g.number(1, 3) for _ in x.shape]), g.input([]))


@case("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", types=ANY)
def batch_blocks(g, op):
    sizes = [g.number(1, 3) for _ in range(g.number(1, 2))]
    counts, edges = (
        [g.number(3, 5) for _ in sizes],
        [[g.number(0, 1), g.number(0, 1)] for _ in sizes],
    )
    if op == "SPACE_TO_BATCH_ND":
        front = [2, *(n * size - sum(e) for n, size, e in zip(counts, sizes, edges, strict=True))]
    else:
        front = [2 * int(np.prod(sizes)), *counts]
    x = g.input([*front, depth(g)])
    g.add(op, x, g.constant(sizes), g.constant(edges), like=x)


@case("REVERSE_V2", types=ANY)
def reverse(g, op):
    x = g.input(shape(g, 1))
    first = g.number(0, len(x.shape) - 1)
    g.add(op, x, g.constant(list(range(first, g.number(first + 1, len(x.shape))))), like=x)


@case("REVERSE_SEQUENCE", types=ANY)
def reverse_sequence(g, op):
    x = g.input(shape(g, 2, 4))
    batch, time = g.rng.permutation(len(x.shape))[:2].tolist()
    lengths = g.input([x.shape[batch]], g.pick(*INDEX), low=0, high=x.shape[time] + 1)
    g.add(op, x, lengths, like=x, batch_dim=batch, seq_dim=time)


@case("TILE", types=ANY)
def tile(g, op):
    x = g.input(shape(g, 1, 4))
    g.add(op, x, g.constant([g.number(1, 3) for _ in x.shape]), like=x)


@case("BROADCAST_TO", "FILL", types=ANY)
def broadcast(g, op):
    full = shape(g, 1)
    x = g.input([] if op == "FILL" else [g.pick(n, 1) for n in full][g.number(0, len(full) - 1) :])
    g.add(op, *[x, g.constant(full)][:: -1 if op == "FILL" else 1], like=x)


@case("BROADCAST_ARGS", types=INDEX)
def broadcast_args(g, op):
    full = shape(g, 2)
    shapes = [g.pick(n, 1) for n in full], full[1:]
    g.add(op, *(g.feed(np.array(sizes, g.type.lower())) for sizes in shapes))


@case("ZEROS_LIKE", types=(*FLOAT, *INDEX))
def zeros_like(g, op):
    g.add(op, g.input(shape(g)))


@case("RANGE", types=(*FLOAT, *INDEX))
def range_(g, op):
    sign = g.pick(1, -1)
    numbers = g.rng.uniform([-5, 6, 1], [5, 40, 4]) * sign
    g.add(op, *(g.pick(g.feed, g.constant)(np.array(n).astype(g.type.lower())) for n in numbers))


@case("MATRIX_DIAG", "MATRIX_SET_DIAG", types=(*FLOAT, *INDEX, *EIGHT_BIT))
def diagonal(g, op):
    x = g.input(shape(g, 2, 4), quantization=False, low=0)
    new = g.input([*x.shape[:-2], min(x.shape[-2:])], quantization=False, low=0)
    g.add(op, *([new] if op == "MATRIX_DIAG" else [x, new]), like=x)
