"""XNNPACK, which LiteRT applies by default. It is asked before any shape is inferred."""

from depute.choose.targets.rules import Source
from depute.choose.targets.target import Limits, Target
from depute.choose.targets.xnnpack import elementwise, layers, movement, pools  # noqa: F401  (rules)
from depute.choose.targets.xnnpack.followers import settle
from depute.choose.targets.xnnpack.table import BUILDING, FILE, SUPPORT

TARGET = Target(
    SUPPORT,
    Limits(Source(FILE, "DelegatePrepare")),
    BUILDING,
    needs_static_shapes=False,
    settle=settle,
)
