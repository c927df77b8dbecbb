"""The NNAPI delegate's rules on types, and for elementwise operators and those that move values."""

from depute.model import Tensor
from depute.targets import checks as c
from depute.targets.checks import IN, OUT, grid
from depute.targets.nnapi.levels import COMPARISONS, UPDATED, add, before
from depute.targets.rules import Site

_REAL = "FLOAT32 INT8 UINT8"
_NUMBERS = f"{_REAL} INT32"

# The types that the first input may have.
_TYPES = {
    "FLOAT32": "ABS COS DIV ELU EXP L2_POOL_2D LOG LOG_SOFTMAX POW REDUCE_PROD SIN SQRT SUM",
    "FLOAT32 INT32": "NEG",
    _REAL: """AVERAGE_POOL_2D DEPTH_TO_SPACE HARD_SWISH LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PAD
    PADV2 PRELU QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6 RELU_N1_TO_1 RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR RSQRT SOFTMAX SPACE_TO_DEPTH STRIDED_SLICE TANH UNPACK""",
    f"{_REAL} FLOAT16": "CONCATENATION",
    _NUMBERS: """ADD CAST MAXIMUM MINIMUM MIRROR_PAD MUL PACK RESHAPE REVERSE_V2 SLICE SPLIT_V
    SQUARED_DIFFERENCE SUB TILE TOPK_V2""",
    f"{_NUMBERS} FLOAT16": "ARG_MAX ARG_MIN EXPAND_DIMS GATHER",
    f"{_NUMBERS} BOOL": COMPARISONS,
    "BOOL": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR",
}
# Before an API level, only these of them.
_EARLIER_TYPES = (
    (29, "FLOAT32", "MEAN PAD PADV2 SUB TANH"),
    (30, _REAL, "ADD MUL SUB"),
    (30, "FLOAT32 UINT8", "SQUARED_DIFFERENCE"),
    (29, "FLOAT32", "SQUARED_DIFFERENCE"),
    (UPDATED, _REAL, "RESHAPE"),
    (UPDATED, "FLOAT32", "RSQRT"),
    (UPDATED, "FLOAT32 INT8", "PACK"),
)


def _too_wide(tensor: Tensor) -> str | None:
    if tensor.type != "INT64" or tensor.data is None:
        return None
    return "does not fit INT32" if (tensor.data != tensor.data.astype("i")).any() else None


def _is_quantized(n: Site) -> bool:
    """From API level 30 on, a DEQUANTIZE of computed float16 values passes with no more checks."""
    return not (n.api_level >= 30 and n[0].type == "FLOAT16" and n[0].data is None)


def _has_no_empty_part(n: Site) -> bool:
    sizes, total = n.values(1), n[0].shape[n.values(2)[0]]
    return 0 not in sizes and not (-1 in sizes and sum(sizes) + 1 == total)


def _has_new_shape(n: Site) -> bool:
    return n.has(1) or n.options["new_shape"] not in ((), (0,))


def _is_along_last(n: Site, stacked: Tensor) -> bool:
    return n.options["axis"] in (-1, len(stacked.shape) - 1)


for allowed, operators in _TYPES.items():
    add(operators, c.types(0, allowed))
for level, allowed, operators in _EARLIER_TYPES:
    add(operators, before(level, c.types(0, allowed)))

add("ADD MUL SUB DIV SQUARED_DIFFERENCE", c.max_rank(IN, 4))
add("CONCATENATION MEAN RESHAPE SOFTMAX", c.max_rank(0, 4))
add("ADD MUL SUB", c.when(c.input_is("INT32"), c.activation("NONE")))
add("MAXIMUM MINIMUM", c.no_computed_scalar(IN))
add("CAST", c.types(OUT, _NUMBERS), before(30, c.types((0, OUT), "FLOAT32 INT32 UINT8")))
add("SELECT SPLIT", c.types(1, _NUMBERS))
add("SELECT", c.holds(lambda n: n[0].shape == n[1].shape, "its condition has another shape"))

add("DENSIFY", c.constant(0))
add(
    "DEQUANTIZE",
    c.when(_is_quantized, c.types(0, "INT8 UINT8")),
    c.when(_is_quantized, c.version(2)),
    before(29, c.types(0, "UINT8")),
    before(30, c.holds(lambda n: n[0].type != "INT8" or not grid(n[0])[1], "it has a zero point")),
)
add(
    "QUANTIZE",
    c.types(OUT, "INT8 UINT8"),
    before(30, c.types(OUT, "UINT8")),
    c.each(
        (0, OUT), lambda t: None if t.type == "FLOAT32" or grid(t)[0] > 0 else "has no single scale"
    ),
)

add("MEAN SUM REDUCE_PROD REDUCE_ANY", c.not_scalar(OUT))
add("REDUCE_MAX REDUCE_MIN", c.not_scalar(0))
add(
    "ARG_MAX ARG_MIN",
    c.option("output_type", "INT32"),
    c.types(1, "INT32 INT64"),
    c.when(c.input_is("INT64", 1), c.constant(1)),
    c.each(1, _too_wide),
)

add("RESHAPE TRANSPOSE TOPK_V2 EXPAND_DIMS", c.constant(1))
add("TILE TOPK_V2 EXPAND_DIMS GATHER SLICE SPLIT_V", c.types(1, "INT32"))
add("SLICE SPLIT_V", c.types(2, "INT32"))
add("RESHAPE", c.max_rank(OUT, 4), c.holds(_has_new_shape, "its new shape is that of a scalar"))
add("GATHER", c.not_scalar(1))
add("SQUEEZE", before(29, c.holds(lambda n: n.options["squeeze_dims"], "it names no axis")))
add("PAD PADV2 MIRROR_PAD", c.not_empty(0))
add("PADV2", before(29, c.holds(lambda n: len(n.operands) < 3, "it has a value to pad with")))
add(
    "BATCH_TO_SPACE_ND",
    c.holds(
        lambda n: n[2].data is not None and n.values(2) == [0] * 4, "its crops are not four zeros"
    ),
)
add("CONCATENATION", c.activation("NONE"), before(29, c.when(c.input_is("UINT8"), c.same_grid(IN))))
add("SPLIT", c.types(0, "INT32"), c.constant(0), before(30, c.types(1, "FLOAT32 INT32 UINT8")))
add("SPLIT_V", c.constant((1, 2)), c.holds(_has_no_empty_part, "one of its parts is empty"))
add(
    "PACK",
    before(UPDATED, c.holds(lambda n: not _is_along_last(n, n.out), "its axis is the last")),
)
add(
    "UNPACK",
    c.rank(0, 2, 3, 4),
    c.holds(lambda n: not _is_along_last(n, n[0]), "its axis is the last"),
)
add(
    "FILL",
    c.constant(0),
    c.types(0, "INT32 INT64"),
    c.not_empty(0),
    c.types(1, "FLOAT32 INT32 INT64"),
    c.each(IN, _too_wide),
)
