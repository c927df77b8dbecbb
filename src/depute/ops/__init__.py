"""What each operator means: its shape rule, its NumPy kernel and its cost.

Importing a family registers its operators. `registry` imports the rarer ones when it needs them.
"""

from depute.ops.dynamic import DynamicNode
from depute.ops.elementwise import (
    activations,  # noqa: F401
    arithmetic,  # noqa: F401
    conversion,  # noqa: F401
)
from depute.ops.layers import (
    convolution,  # noqa: F401
    matmul,  # noqa: F401
    normalization,  # noqa: F401
    pooling,  # noqa: F401
    resize,  # noqa: F401
)
from depute.ops.movement import (
    joining,  # noqa: F401
    reshaping,  # noqa: F401
    slicing,  # noqa: F401
)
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
