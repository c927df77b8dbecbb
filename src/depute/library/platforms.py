"""The systems and architectures that a library can be built for."""

import sys
from dataclasses import dataclass

from depute.delegates.simd.native import cpu
from depute.delegates.simd.native.cpu import ARM, X86
from depute.system.machine import android_level


@dataclass(frozen=True)
class Platform:
    system: str
    architecture: str
    # Clang's name for it, and Zig's if Zig links for it. Each has the oldest version that will do.
    triple: str
    zig_target: str | None = None

    @property
    def name(self) -> str:
        return f"{self.system}-{'arm64' if self.architecture == ARM else X86}"

    def shared_name(self, name: str) -> str:
        patterns = {"windows": "{}.dll", "macos": "lib{}.dylib"}
        return patterns.get(self.system, "lib{}.so").format(name)

    def static_name(self, name: str) -> str:
        return f"{name}_static.lib" if self.system == "windows" else f"lib{name}.a"


_ALL = (
    Platform("linux", X86, "x86_64-linux-gnu", "x86_64-linux-gnu.2.17"),
    Platform("linux", ARM, "aarch64-linux-gnu", "aarch64-linux-gnu.2.17"),
    Platform("android", X86, "x86_64-linux-android21"),
    Platform("android", ARM, "aarch64-linux-android21"),
    Platform("macos", X86, "x86_64-apple-macos11.0", "x86_64-macos.11.0"),
    Platform("macos", ARM, "aarch64-apple-macos11.0", "aarch64-macos.11.0"),
    Platform("windows", X86, "x86_64-windows-gnu"),
)
PLATFORMS = {platform.name: platform for platform in _ALL}
ANDROID_ABIS = {"arm64-v8a": PLATFORMS["android-arm64"], "x86_64": PLATFORMS["android-x86_64"]}
# These get only static libraries, in an XCFramework.
IOS = Platform("ios", ARM, "arm64-apple-ios13.0")
IOS_SIMULATORS = (
    Platform("ios-simulator", ARM, "arm64-apple-ios14.0-simulator"),
    Platform("ios-simulator", X86, "x86_64-apple-ios13.0-simulator"),
)


def host() -> Platform | None:
    """Returns None on a machine that no library can be built for."""
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    system = "android" if android_level() else system
    try:
        architecture = cpu.host().architecture
    except OSError:
        return None
    return next((p for p in _ALL if (p.system, p.architecture) == (system, architecture)), None)
