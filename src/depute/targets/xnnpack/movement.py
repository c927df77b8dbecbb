"""XNNPACK's rules for operators that move values about, and for variables."""

from depute.targets import checks as c
from depute.targets.checks import IN, OUT
from depute.targets.rules import Site
from depute.targets.xnnpack.table import citing, defining, real, shaped

_NOT_FLOAT16 = "FLOAT32 INT8 UINT8"


def _new_shape(n: Site) -> list[int]:
    return n.values(1) if n.has(1) else list(n.options["new_shape"])


def _has_own_handle(n: Site) -> bool:
    return (writer := n.graph.writer(n[0])) is not None and writer.kind == "VAR_HANDLE"


citing("VisitConcatenationNode")(
    "CONCATENATION",
    c.inputs(2, 3, 4, 5),
    real((IN, OUT)),
    c.holds(
        lambda n: all(n.options["axis"] < len(tensor.shape) for tensor in n.node.inputs),
        "its axis is beyond an input's rank",
    ),
    c.when(c.input_is("UINT8"), c.same_grid((IN, OUT))),
)

citing("VisitSplitNode")(
    "SPLIT", c.outputs(2, 3, 4), c.types(0, "INT32"), c.constant(0), real((1, OUT))
)

citing("VisitDepthToSpaceNode")("DEPTH_TO_SPACE", real((0, OUT)), c.at_least(2, "block_size"))

citing("VisitSpaceToDepthNode")(
    "SPACE_TO_DEPTH",
    real((0, OUT), _NOT_FLOAT16),
    c.at_least(2, "block_size"),
    c.holds(
        lambda n: not any(size % n.options["block_size"] for size in n[0].shape[1:3]),
        "block_size does not divide its input",
    ),
)

citing("VisitPadNode")(
    "PAD",
    c.inputs(2),
    real((0, OUT)),
    shaped((0, OUT), 1),
    c.types(1, "INT32"),
    c.constant(1),
    c.holds(lambda n: n[1].shape == (len(n[0].shape), 2), "its paddings do not fit its input"),
    c.holds(lambda n: min(n.values(1)) >= 0, "a padding is negative"),
)

citing("VisitReshapeNode")(
    "RESHAPE",
    c.inputs(1, 2),
    real((0, OUT)),
    shaped((0, OUT)),
    c.when(c.input_is("INT8 UINT8"), c.same_grid((0, OUT))),
    c.types(1, "INT32"),
    c.constant(1),
    c.each(1, lambda t: "is not a vector" if set(t.shape[:-1]) - {1} else None),
    c.holds(lambda n: _new_shape(n) not in ([0], [-1]), "its new shape is [-1] or [0]"),
)

citing("VisitResizeBilinearNode")(
    "RESIZE_BILINEAR",
    real((0, OUT), _NOT_FLOAT16),
    shaped((0, OUT), 4, 4),
    c.types(1, "INT32"),
    c.rank(1, 1),
    c.constant(1),
    c.holds(lambda n: n.values(1)[0] > 0, "its new height is below 1"),
)

citing("VisitSliceNode")(
    "SLICE",
    real((0, OUT)),
    c.rank((1, 2), 1),
    c.constant((1, 2)),
    c.types((1, 2), "INT32 INT64"),
    # The source also refuses a size of -1, which ai-edge-litert 2.4.1 takes.
    c.holds(lambda n: all(size > 0 or size == -1 for size in n.values(2)), "a size is 0"),
)

citing("VisitStridedSliceNode")(
    "STRIDED_SLICE",
    *(c.option(mask, 0) for mask in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")),
    real((0, OUT)),
    c.constant((1, 2, 3)),
    c.types((1, 2, 3), "INT32"),
    c.holds(lambda n: set(n.values(3)) <= {1}, "a stride is not 1"),
    c.holds(
        lambda n: all(n[i].shape == (len(n[0].shape),) for i in (1, 2, 3)),
        "it does not give a range for each axis",
    ),
)

citing("VisitTransposeNode")("TRANSPOSE", c.inputs(2), real(0), shaped(0, 1), c.constant(1))

citing("VisitReadVariableNode")("READ_VARIABLE", c.outputs(1), c.not_scalar(OUT), real(OUT))
citing("VisitAssignVariableNode")("ASSIGN_VARIABLE", c.present(1, "value"), real(1))
citing("AddProxyValue")(
    "READ_VARIABLE ASSIGN_VARIABLE",
    c.holds(_has_own_handle, "the variable's handle comes from another subgraph"),
)

defining(
    "DEPTH_TO_SPACE SPACE_TO_DEPTH MAX_POOL_2D PAD RESIZE_BILINEAR SLICE STRIDED_SLICE TRANSPOSE",
    c.when(c.input_is("INT8 UINT8"), c.same_grid((0, OUT))),
)
defining("SPLIT", c.when(c.input_is("INT8 UINT8", 1), c.same_grid((1, OUT))))
