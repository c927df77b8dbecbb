"""The limits of MLX and Metal, which decide what `metal` refuses and fuses."""

import math
from collections.abc import Iterator, Sequence

from depute.delegates.metal.layers import is_matrix_product
from depute.delegates.metal.reductions import trimmed
from depute.delegates.metal.weights import exact_parts
from depute.lower import Unsupported
from depute.lower import primitives as p
from depute.lower.expression import arguments_of, walk
from depute.ops.memory import check_room

# A loop is unrolled, and each pass takes time to trace.
MAX_PASSES = 1024
# MLX holds sizes and a convolution's offsets in 32 bits.
MAX_ELEMENTS = 2**31 - 1
# A Metal kernel has 31 buffers. A quantized operand takes three, and the output some more.
_MOST_OPERANDS = 8


def fits(fused: p.Primitive) -> bool:
    assert isinstance(fused, p.Computed)
    return sum(not arguments_of(node) for node in walk(fused.epilogue)) <= _MOST_OPERANDS


def check(primitives: Sequence[p.Primitive]) -> None:
    for primitive in p.with_bodies(primitives):
        if (size := max(_sizes(primitive))) > MAX_ELEMENTS:
            raise Unsupported(f"it spans {size:,} elements, and MLX counts to {MAX_ELEMENTS:,}")
        check_room(4 * size)  # MLX's CPU back end does not notice when it gets no memory
        is_plain = not isinstance(primitive, p.BlockMatMul)
        if isinstance(primitive, p.Weighted) and is_plain and primitive.input.type != "FLOAT32":
            exact_parts(primitive)
        if isinstance(primitive, p.Loop) and primitive.passes > MAX_PASSES:
            raise Unsupported(f"it has over {MAX_PASSES:,} steps")


def _sizes(primitive: p.Primitive) -> Iterator[int]:
    """Of its tensors, and of the arrays that MLX may make on the way."""
    yield from (tensor.size for tensor in (*primitive.reads(), primitive.output))
    match primitive:
        case p.Custom(node=node):
            yield from (tensor.size for tensor in node.outputs)
        case p.Weighted(weights=weights) if is_matrix_product(primitive):
            yield weights.size
        case p.Conv() | p.Depthwise() | p.TransposedConv():
            (batch, *_, depth), windows = primitive.input.shape, primitive.windows
            yield primitive.weights.size
            yield batch * depth * math.prod(w.outputs * w.stride + w.span for w in windows)
            pixels = math.prod(primitive.output.shape[:3])
            yield pixels * depth * math.prod(window.taps for window in windows)
        case p.Pool(input=x, windows=windows):
            for window, size in zip(windows, x.shape[1:3], strict=True):
                yield x.size // size * window.outputs * trimmed(window, size).taps
        case p.Resize(input=x, output=output):
            yield x.size // x.shape[2] * output.shape[2]
        case p.BatchMatMul(input=a, output=output):
            yield output.size // min(output.shape[-2:]) * a.shape[-1]
