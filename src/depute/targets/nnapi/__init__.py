"""The NNAPI delegate, as Java's `NnApiDelegate()` sets it up.

From Android 10 on, it then asks the phone's drivers, which may refuse more.
"""

from depute.targets.nnapi import layers, operands  # noqa: F401  (more rules)
from depute.targets.nnapi.levels import BUILDING, FILE, SUPPORT
from depute.targets.rules import Limits, Source, Target

_LIMIT = Source(FILE, "StatefulNnApiDelegate::LimitDelegatedPartitions")
TARGET = Target(SUPPORT, Limits(_LIMIT, most=3, after_float16=True), BUILDING)
