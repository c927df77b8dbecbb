"""Compiles and links a library's sources, with the clang and the linkers that come with Zig."""

import os
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from depute.delegates.simd.native.cpu import ARM
from depute.library.platforms import Platform

_FLAGS = "-std=gnu11 -O2 -fvisibility=hidden -fno-stack-protector -nostdlibinc".split()
_C = "calloc free getenv malloc memcmp memcpy memmove memset strcmp strlen"
# What the library takes from the systems that Zig cannot link for, or only after minutes of
# building their C libraries. A linker needs just these names.
_IMPORTS = {
    "android": {
        "libc.so": f"""{_C} __system_property_get getauxval madvise sched_yield pthread_create
            pthread_join pthread_cond_broadcast pthread_cond_destroy pthread_cond_init
            pthread_cond_wait pthread_mutex_destroy pthread_mutex_init pthread_mutex_lock
            pthread_mutex_unlock""",
        "liblog.so": "__android_log_write",
    },
    "windows": {
        "ucrtbase.dll": f"{_C} _write",
        "kernel32.dll": """AcquireSRWLockExclusive CloseHandle CreateThread ReleaseSRWLockExclusive
            SleepConditionVariableSRW SwitchToThread WaitForSingleObject
            WakeAllConditionVariable""",
    },
}
# Android 15 has devices with pages of this size.
PAGE = 16384


def shared(sources: Path, platform: Platform, name: str, more: Sequence[str] = ()) -> list[Path]:
    """Builds the shared library in `sources`, with `more` of that folder's C files.

    Returns it, and on Windows its import library too.
    """
    folder, file = _folder(sources, platform), platform.shared_name(name)
    objects = [compiled(sources, platform, each, True).name for each in ("library.c", *more)]
    if platform.system == "windows":
        flags = f"/dll /noentry /nodefaultlib /Brepro /out:{file} /implib:{name}.lib".split()
        zig(folder, "lld-link", *flags, *objects, *_import_libraries(folder))
        return [folder / file, folder / f"{name}.lib"]
    if platform.system == "android":
        pages = (f"-z{kind}-page-size={PAGE}" for kind in ("max", "common"))
        flags = ["-shared", "-s", "-zdefs", "-znow", "--build-id", f"-soname={file}", *pages]
        zig(folder, "ld.lld", *flags, "-o", file, *objects, *_stubs(folder, platform))
    elif platform.system == "macos":
        link(folder, platform, file, "-dynamic", "-install_name", f"@rpath/{file}", *objects)
    else:
        link(folder, platform, file, "-dynamic", f"-fsoname={file}", *objects)
    return [folder / file]


def static(sources: Path, platform: Platform, name: str) -> Path:
    folder, file = _folder(sources, platform), platform.static_name(name)
    kind = "darwin" if "-apple-" in platform.triple else "gnu"
    member = compiled(sources, platform, "library.c").name
    zig(folder, "ar", f"--format={kind}", "rcsD", file, member)
    return folder / file


def compiled(sources: Path, platform: Platform, file: str, is_shared: bool = False) -> Path:
    """Returns the object, which is in the platform's own folder."""
    output = _folder(sources, platform) / f"{Path(file).stem}{'_shared' * is_shared}.o"
    flags = [f"--target={platform.triple}", *_FLAGS, f"-DSHARED={int(is_shared)}"]
    flags += ["-isystem", str(_zig().parent / "lib" / "include")]
    flags += ["-fPIC"] * (platform.system != "windows")
    flags += ["-mno-outline-atomics"] * (platform.architecture == ARM)  # those need compiler-rt
    zig(sources, "clang", *flags, "-c", file, "-o", str(output.relative_to(sources)))
    return output


def link(folder: Path, platform: Platform, file: str, *arguments: str) -> None:
    """Links with the C library of Linux or macOS: a program, or with `-dynamic` a library."""
    assert platform.zig_target
    kind = "build-lib" if "-dynamic" in arguments else "build-exe"
    flags = "-lc", "-OReleaseFast", "-fstrip", "-fno-compiler-rt", "-fno-ubsan-rt"
    zig(folder, kind, "-target", platform.zig_target, *flags, f"-femit-bin={file}", *arguments)


def zig(folder: Path, *arguments: str) -> None:
    """Paths are relative to `folder`, so that none of this machine's ends up in the result."""
    environment = {**os.environ, "ZIG_LOCAL_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run([_zig(), *arguments], cwd=folder, env=environment, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"the compiler failed: {done.stderr.decode(errors='replace').strip()}")


def _zig() -> Path:
    spec = find_spec("ziglang")
    assert spec and spec.origin
    return Path(spec.origin).with_name("zig")


def _folder(sources: Path, platform: Platform) -> Path:
    (folder := sources / platform.name).mkdir(exist_ok=True)
    return folder


def _stubs(folder: Path, platform: Platform) -> list[str]:
    for library, names in _IMPORTS["android"].items():
        text = "".join(f".globl {n}\n.type {n}, %function\n{n}:\n" for n in names.split())
        (folder / "stub.s").write_text(text)
        zig(folder, "clang", f"--target={platform.triple}", "-c", "stub.s")
        zig(folder, "ld.lld", "-shared", f"-soname={library}", "-o", f"{library}.stub", "stub.o")
    return [f"{library}.stub" for library in _IMPORTS["android"]]


def _import_libraries(folder: Path) -> list[str]:
    for library, names in _IMPORTS["windows"].items():
        (folder / "stub.def").write_text("\n".join([f"LIBRARY {library}\nEXPORTS", *names.split()]))
        zig(folder, "dlltool", "-m", "i386:x86-64", "-d", "stub.def", "-l", f"{library}.a")
    return [f"{library}.a" for library in _IMPORTS["windows"]]
