"""XNNPACK, which LiteRT applies by default. It is asked before any shape is inferred."""

from depute.targets.rules import Limits, Source, Target
from depute.targets.xnnpack import elementwise, layers, movement, pools  # noqa: F401  (rules)
from depute.targets.xnnpack.followers import settle
from depute.targets.xnnpack.table import BUILDING, FILE, SUPPORT

TARGET = Target(
    SUPPORT,
    Limits(Source(FILE, "DelegatePrepare")),
    BUILDING,
    needs_static_shapes=False,
    settle=settle,
)
