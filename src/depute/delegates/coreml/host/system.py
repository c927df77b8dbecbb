"""Whether Core ML is here."""

import platform

from depute.delegates.coreml.library import coremltools

# It has the operations of iOS 17, which quantized activations need.
_OLDEST = 14
# What every macOS from 11 on tells a Python that was built for an older one.
_UNTOLD = "10.16"


def description() -> str:
    """Raises if Core ML cannot be used, and off a Mac before coremltools is imported."""
    version, _, machine = platform.mac_ver()
    if not version:
        raise RuntimeError(f"Core ML needs macOS, and this is {platform.system()}")
    if int(version.partition(".")[0]) < _OLDEST and version != _UNTOLD:
        raise RuntimeError(f"coreml needs macOS {_OLDEST} or later, and this is {version}")
    return f"Core ML of macOS {version} on {machine}, coremltools {coremltools().__version__}"
