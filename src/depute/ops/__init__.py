"""What each operator means: its shape rule, its NumPy kernel and its cost."""

from depute.ops import (  # noqa: F401  (importing a family registers it; `registry` has the rest)
    activations,
    arithmetic,
    conversion,
    convolution,
    joining,
    matmul,
    normalization,
    pooling,
    reduction,
    reshaping,
    resize,
    slicing,
)
from depute.ops.dynamic import DynamicNode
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
