"""What each operator means: its shape rule, its NumPy kernel and its cost.

Importing a family registers its operators. `registry` imports the rarer ones when it needs them.
"""

from depute.ops.dynamic import DynamicNode
from depute.ops.elementwise import activations, arithmetic, conversion  # noqa: F401
from depute.ops.layers import convolution, matmul, normalization, pooling, resize  # noqa: F401
from depute.ops.movement import joining, reshaping, slicing  # noqa: F401
from depute.ops.reductions import reduction  # noqa: F401
from depute.ops.registry import (
    cost,
    evaluate,
    has_effects,
    is_constant,
    shaped,
    state_of,
    why_unknown,
)

__all__ = [
    "DynamicNode",
    "cost",
    "evaluate",
    "has_effects",
    "is_constant",
    "shaped",
    "state_of",
    "why_unknown",
]
