"""What each operator means: its shape rule, its NumPy kernel and its cost."""

from depute.ops import (  # noqa: F401  (importing a family registers it)
    activations,
    arithmetic,
    conversion,
    convolution,
    detection,
    gathering,
    joining,
    matmul,
    pooling,
    reduction,
    reshaping,
    resize,
    signal,
    slicing,
)
from depute.ops.registry import cost, evaluate, infer_shapes, is_constant, why_unknown

__all__ = ["cost", "evaluate", "infer_shapes", "is_constant", "why_unknown"]
