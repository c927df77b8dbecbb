"""The GPU delegate, as Java's `GpuDelegate()` and Swift's `MetalDelegate()` set it up.

On Android this assumes OpenCL. Without it, SPLIT and SPLIT_V stay on the CPU too.
"""

from depute.targets.gpu import compatibility  # noqa: F401  (more rules)
from depute.targets.gpu.building import BUILDING
from depute.targets.gpu.parsers import SUPPORT
from depute.targets.rules import Limits, Source, Target

_DEFAULTS = Source("tflite/delegates/gpu/delegate_options.cc", "TfLiteGpuDelegateOptionsV2Default")
TARGET = Target(SUPPORT, Limits(_DEFAULTS, most=1), BUILDING)
