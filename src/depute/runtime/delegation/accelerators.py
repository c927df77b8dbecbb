"""What "auto" tries on this platform, in order, when no choice is stored."""

import sys

from depute.system.machine import android_level

# Android 15 deprecates NNAPI, so from there on only a measurement picks it.
_LAST_LEVEL_FOR_NNAPI = 34


def accelerators() -> tuple[str, ...]:
    if sys.platform == "darwin":
        return "coreml", "metal"
    if (level := android_level()) and level <= _LAST_LEVEL_FOR_NNAPI:
        return "nnapi", "gpu"
    return ("gpu",)
