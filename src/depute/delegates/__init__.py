"""depute's own delegates. Making one imports what it needs; importing this does not."""

from depute.delegates.coreml import CoreML
from depute.delegates.gpu import Gpu
from depute.delegates.litert import External, Xnnpack
from depute.delegates.metal import Metal
from depute.delegates.nnapi import Nnapi
from depute.delegates.openvino import OpenVino
from depute.delegates.simd import Simd
from depute.runtime.reference import Reference

__all__ = [
    "CoreML",
    "External",
    "Gpu",
    "Metal",
    "Nnapi",
    "OpenVino",
    "Reference",
    "Simd",
    "Xnnpack",
]

# So that pickles name this package, and not a module that may move.
for _name in __all__:
    globals()[_name].__module__ = __name__
