"""XNNPACK's rules for elementwise operators, reductions and SOFTMAX."""

from collections.abc import Callable

import numpy as np

from depute.targets import checks as c
from depute.targets.checks import IN, OUT, grid
from depute.targets.rules import Check, Site
from depute.targets.xnnpack import table as x
from depute.targets.xnnpack.followers import static
from depute.targets.xnnpack.table import citing, real, shaped


def _rescales(ratio: Callable[[Site], float], low: float, high: float) -> Check:
    """For 8-bit tensors, the ratio of input's to output's scale has to be in this range."""

    def check(site: Site) -> str | None:
        if site[0].type not in ("INT8", "UINT8") or site.out.dtype.kind == "f":
            return None
        own = ratio(site) / grid(site.out)[0]
        fits = low <= own <= high
        return None if fits else f"it rescales by {own:.3g}, outside {low:.3g} to {high:.3g}"

    return check


def _scale(position: int) -> Callable[[Site], float]:
    return lambda site: grid(site[position])[0]


def _has_normal_slope(n: Site) -> bool:
    return float(np.finfo(np.float32).tiny) <= abs(n.options["alpha"]) < np.inf


_BELOW_256 = 256 - 2**-17

add = citing("VisitUnaryNode")
add(x.UNARY, c.inputs(1), c.outputs(1), shaped(0))
add(x.FLOAT_UNARY, c.types((0, OUT), x.FLOATS))
add("DEQUANTIZE", real(0, "INT8 UINT8"), c.types(OUT, x.FLOATS))
add("ELU", real((0, OUT), f"{x.FLOATS} INT8"))
add("LOGISTIC TANH LEAKY_RELU QUANTIZE", real((0, OUT)))
add("QUANTIZE", c.when(c.input_is("INT8 UINT8"), c.same_type((0, OUT))))
add("QUANTIZE LEAKY_RELU", _rescales(_scale(0), 2**-8, 128))
add(
    "LEAKY_RELU",
    c.holds(_has_normal_slope, "alpha is 0, or not a normal number"),
    _rescales(lambda n: abs(grid(n[0])[0] * n.options["alpha"]), 2**-8, 128),
)

add = citing("VisitBinaryNode")
add(x.BINARY, c.inputs(2), c.outputs(1), shaped(IN))
add(x.FLOAT_BINARY, c.types((IN, OUT), x.FLOATS))
add("ADD SUB MUL", real((IN, OUT)), c.same_type((IN, OUT)))
add("ADD SUB", *(_rescales(_scale(position), 2**-10, _BELOW_256) for position in (0, 1)))
add("MUL", _rescales(lambda n: grid(n[0])[0] * grid(n[1])[0], 2**-16, _BELOW_256))
add("ADD SUB MUL DIV", x.CLAMPS)
add("PRELU", static(1))

citing("VisitReduceNode")(
    x.REDUCTIONS,
    c.inputs(2),
    real((0, OUT)),
    c.types(1, "INT32"),
    c.max_rank(1, 1),
    c.constant(1),
    c.holds(lambda n: 1 <= n[1].size <= x.MAX_RANK, f"it has no axis, or over {x.MAX_RANK}"),
    c.holds(lambda n: n[0].shape or n.values(1) != [0], "input 0 is a scalar"),
)

citing("VisitSoftmaxNode")("SOFTMAX", c.option("beta", 1), c.inputs(1), c.types((0, OUT), x.FLOATS))
