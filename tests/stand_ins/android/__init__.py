"""What an exported Android library needs around it, so that Linux can load the very file."""

from pathlib import Path

from depute.library.toolchain import zig

HERE = Path(__file__).parent


def system_libraries(folder, architecture):
    """Builds `libc.so` and `liblog.so`, and returns the folder that they are in."""
    (folder := folder / f"system-{architecture}").mkdir()
    for name in ("libc", "liblog"):
        source, target = str(HERE / f"{name}.c"), f"--target={architecture}-linux-gnu"
        zig(folder, "clang", target, "-fPIC", "-fno-stack-protector", "-c", source)
        zig(folder, "ld.lld", "-shared", f"-soname={name}.so", "-o", f"{name}.so", f"{name}.o")
    return folder
