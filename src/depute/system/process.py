"""Starts, limits and ends a second Python process. `child.py` calls functions in it."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import IO, BinaryIO

# Unlike multiprocessing, this does not run the user's script again. The current folder may be a
# stranger's, so it is off the path before anything is imported.
_PROGRAM = """
import sys
sys.path[:] = sys.argv[1:]
from importlib.util import find_spec, module_from_spec
for package in {skipped}:
    sys.modules[package] = module_from_spec(find_spec(package))
from {module} import serve
serve()
"""
# From ntstatus.h. A process that crashes on Windows has one of these as its exit status.
_WINDOWS_CRASHES = {
    0xC0000005: "an access violation",
    0xC0000006: "an error in reading a mapped file",
    0xC0000017: "a lack of memory",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000374: "a corrupt heap",
    0xC0000409: "an abort or a failed check",
}


class Process(subprocess.Popen[bytes]):
    """Calls `serve()` in one of depute's modules, which begins with `become_child`.

    `is_bare` starts it sooner, by not running the `__init__` of the packages above that module.
    It does not get the terminal's Ctrl-C, which is for the parent to act on.
    """

    stdin: IO[bytes]
    stdout: IO[bytes]

    def __init__(
        self, module: str, is_bare: bool = False, log: IO[bytes] | None = None, threads: int = 1
    ) -> None:
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        super().__init__(
            _command(module, is_bare),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log or subprocess.DEVNULL,
            env={"OPENBLAS_NUM_THREADS": str(threads), **os.environ},  # or NumPy takes every core
            start_new_session=True,
            creationflags=flags,
        )
        self._owner: int | None = os.getpid()

    def kill(self) -> None:
        """Ends it and whatever it started, even if it has itself ended."""
        if self._owner != os.getpid():  # a fork's copy of this object must leave it alone
            return
        self._owner = None  # by a second call, its number may be another's
        if sys.platform != "win32":  # there, its job does this
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        with suppress(OSError):
            super().kill()


def _command(module: str, is_bare: bool) -> list[str]:
    if flag := getattr(sys, "_depute_child_flag", None):  # see pyinstaller/rthooks
        return [sys.executable, flag, module]
    if getattr(sys, "frozen", False) or not sys.executable:
        raise RuntimeError(
            "this needs a second Python process, which a frozen or embedded program can start "
            "only if PyInstaller built it, with depute's hook"
        )
    parts = module.split(".")
    skipped = [".".join(parts[:end]) for end in range(1, len(parts))] if is_bare else []
    program = _PROGRAM.format(module=module, skipped=skipped)
    return [sys.executable, "-c", program, *map(str, sys.path)]


def become_child(most_bytes: int | None = None) -> tuple[BinaryIO, BinaryIO]:
    """Returns the pipes from and to the parent. Beyond `most_bytes`, allocating fails.

    macOS does not enforce that limit.
    """
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What a library prints or reads must stay out of these pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform == "win32":
        from depute.system import windows

        windows.show_no_error_dialogs()
        with suppress(OSError):  # a job that it is in already may allow no other
            windows.join_new_job(most_bytes)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if most_bytes:
            with suppress(ValueError, OverflowError):  # it is lower already
                resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))
    return requests, answers


def describe_exit(status: int) -> str:
    """Names a signal, a crash on Windows, or else the number."""
    with suppress(ValueError):
        return f"{signal.Signals(-status).name} ({signal.strsignal(-status)})"
    if status >= 1 << 31:
        return f"{_WINDOWS_CRASHES.get(status, 'an exception')} (0x{status:08X})"
    return f"exit status {status}"
