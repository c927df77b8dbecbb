"""The NNAPI delegate's rules for layers, pools and resizing."""

from depute.targets import checks as c
from depute.targets.checks import OUT, grid
from depute.targets.nnapi.levels import BUILDING, FILE, add, before
from depute.targets.rules import Check, Site

_LAYERS = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED"
_RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"


def _not_hybrid(weights: int) -> Check:
    return c.holds(
        lambda n: n[0].type != "FLOAT32" or n[weights].type not in ("INT8", "UINT8"),
        "it has float inputs and 8-bit weights",
    )


def _shrinks(n: Site) -> bool:
    return n[0].type != "UINT8" or grid(n[0])[0] * grid(n[1])[0] < grid(n.out)[0]


def _is_small(n: Site) -> bool:
    return n[0].type == "FLOAT32" or n.options["filter_height"] * n.options["filter_width"] <= 256


def _is_basic(n: Site) -> bool:
    return len(n.operands) == 5


def _is_full(n: Site) -> bool:
    return not _is_basic(n)


def _has_fixed_grids(n: Site) -> bool:
    scale, zero_point = grid(n.node.outputs[1])
    return grid(n[0]) == grid(n.out) == (1 / 128, 128) and (scale == 2**-11 or zero_point == 0)


def _is_sparse(n: Site) -> bool:
    return n.options["type"] == "SPARSE"


add(
    _LAYERS,
    before(29, c.types(0, "FLOAT32 UINT8")),
    before(29, c.holds(_shrinks, "its output's scale is not above its input's times its weights'")),
)
add("CONV_2D FULLY_CONNECTED", before(29, _not_hybrid(1)))
add(
    "CONV_2D DEPTHWISE_CONV_2D",
    before(29, c.option("dilation_h_factor", 1)),
    before(29, c.option("dilation_w_factor", 1)),
)
add(
    "CONV_2D",
    c.inputs(3),
    before(29, c.holds(lambda n: not c.is_per_channel(n[1]), "it has a scale for each channel")),
    before(29, c.holds(lambda n: n[0].shape[3] == n[1].shape[3], "it has groups")),
)
add(
    "FULLY_CONNECTED",
    c.each(OUT, lambda tensor: "is INT16" if tensor.type == "INT16" else None),
    before(30, c.option("keep_num_dims", False)),
)
add("TRANSPOSE_CONV", c.constant((0, 1)))
add(
    "BATCH_MATMUL",
    c.types(0, "FLOAT32 INT32 INT8"),
    c.same_type((0, 1)),
    c.rank(0, 2, 3, 4),
    c.holds(lambda n: n[0].shape[:-2] == n[1].shape[:-2], "it broadcasts"),
)

add("AVERAGE_POOL_2D", before(29, c.holds(_is_small, "it averages over 256 quantized values")))
add("L2_POOL_2D", before(29, c.activation("NONE")))
add(
    "L2_NORMALIZATION",
    c.activation("NONE"),
    before(29, c.types(0, "FLOAT32")),
    before(29, c.rank(0, 4)),
)
add("SOFTMAX", c.types(OUT, "FLOAT32 INT8 UINT8"), before(29, c.rank(0, 2, 4)))

add(
    _RESIZES,
    c.constant(1),
    before(30, c.option("align_corners", False)),
    before(30, c.option("half_pixel_centers", False)),
)
add(
    "RESIZE_BILINEAR",
    c.rank(0, 4),
    before(29, c.types(0, "FLOAT32")),
    before(29, c.holds(lambda n: n.out.shape[1] == n.out.shape[2], "its output is not square")),
)

add("RNN SVDF", c.inputs(5), c.types(1, "FLOAT32"))
add("UNIDIRECTIONAL_SEQUENCE_RNN", _not_hybrid(1))
add("UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM", _not_hybrid(2))
add("UNIDIRECTIONAL_SEQUENCE_LSTM", c.inputs(20, 24))
add(
    "LSTM",
    c.when(_is_basic, c.types(2, "UINT8")),
    c.when(_is_basic, c.constant((2, 3))),
    c.when(_is_basic, c.holds(_has_fixed_grids, "its scales are not those that NNAPI fixes")),
    c.when(_is_full, c.types(4, "FLOAT32 UINT8 INT8")),
    c.when(_is_full, before(30, c.types(4, "FLOAT32 UINT8"))),
    c.when(_is_full, before(29, _not_hybrid(2))),
    before(29, c.holds(lambda n: len(n.operands) != 24, "it has inputs for layer normalization")),
)

add("EMBEDDING_LOOKUP", c.types(1, "FLOAT32"))
add("HASHTABLE_LOOKUP", c.holds(lambda n: n.out.type == "FLOAT32", "its values are not FLOAT32"))
add(
    "LSH_PROJECTION",
    before(29, c.option("type", "UNKNOWN", "DENSE")),
    c.when(_is_sparse, c.inputs(2)),
)

# Validate lets 4-bit weights and the INT64 bias of a 16-bit layer through.
BUILDING.citing(FILE, "NNAPIOpBuilder::AddTensor")(
    f"{_LAYERS} TRANSPOSE_CONV", c.types(c.IN, "FLOAT32 FLOAT16 INT8 UINT8 INT16 INT32")
)
