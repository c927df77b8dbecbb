"""For each operator, a function that adds one random instance of it to a graph."""

from tests.support.cases import (  # noqa: F401  (importing a family registers it)
    elementwise,
    indexing,
    layers,
    movement,
    recurrent,
    reductions,
    signals,
)
from tests.support.cases.table import CASES, instances

__all__ = ["CASES", "instances"]
