"""The parts of Windows' API that Python does not wrap. Only Windows can import this."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import Structure, byref, c_size_t, c_uint64, sizeof
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID
from typing import Any

assert sys.platform == "win32"

# Our own instance, since the prototypes in `ctypes.windll` are shared with the whole program.
_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)

_THIS_PROCESS = HANDLE(-1)
_MEM_COMMIT, _MEM_RESERVE, _MEM_RELEASE = 0x1000, 0x2000, 0x8000
_PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x04, 0x20
_EXTENDED_LIMIT_INFORMATION, _LIMIT_PROCESS_MEMORY, _LIMIT_KILL_ON_JOB_CLOSE = 9, 0x100, 0x2000
_SEM_FAILCRITICALERRORS, _SEM_NOGPFAULTERRORBOX = 0x1, 0x2


def _fields(kind: type, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class _MemoryStatus(Structure):  # MEMORYSTATUSEX
    _fields_ = (
        *_fields(DWORD, "Length MemoryLoad"),
        *_fields(c_uint64, "TotalPhys AvailPhys TotalPageFile AvailPageFile"),
        *_fields(c_uint64, "TotalVirtual AvailVirtual AvailExtendedVirtual"),
    )


class _MemoryCounters(Structure):  # PROCESS_MEMORY_COUNTERS
    _fields_ = (
        *_fields(DWORD, "cb PageFaultCount"),
        *_fields(c_size_t, "PeakWorkingSetSize WorkingSetSize"),
        *_fields(c_size_t * 4, "QuotaUsages"),
        *_fields(c_size_t, "PagefileUsage PeakPagefileUsage"),
    )


class _BasicLimits(Structure):  # JOBOBJECT_BASIC_LIMIT_INFORMATION
    _fields_ = (
        *_fields(c_uint64, "PerProcessUserTimeLimit PerJobUserTimeLimit"),
        ("LimitFlags", DWORD),
        *_fields(c_size_t, "MinimumWorkingSetSize MaximumWorkingSetSize"),
        ("ActiveProcessLimit", DWORD),
        ("Affinity", c_size_t),
        *_fields(DWORD, "PriorityClass SchedulingClass"),
    )


class _Limits(Structure):  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    _fields_ = (
        ("BasicLimitInformation", _BasicLimits),
        ("IoInfo", c_uint64 * 6),
        *_fields(c_size_t, "ProcessMemoryLimit JobMemoryLimit"),
        *_fields(c_size_t, "PeakProcessMemoryUsed PeakJobMemoryUsed"),
    )


def _function(name: str, result: type, *arguments: type) -> Callable[..., Any]:
    """Binds a function of kernel32, which then raises OSError where it would return zero."""

    def checked(value: object, *_: object) -> Any:
        if not value:
            raise ctypes.WinError(ctypes.get_last_error())
        return value

    function = _kernel32[name]
    function.restype, function.argtypes, function.errcheck = result, arguments, checked
    return function


_allocate = _function("VirtualAlloc", LPVOID, LPVOID, c_size_t, DWORD, DWORD)
_protect = _function("VirtualProtect", BOOL, LPVOID, c_size_t, DWORD, LPVOID)
_free = _function("VirtualFree", BOOL, LPVOID, c_size_t, DWORD)
_flush_instructions = _function("FlushInstructionCache", BOOL, HANDLE, LPVOID, c_size_t)
_memory_status = _function("GlobalMemoryStatusEx", BOOL, LPVOID)
_memory_counters = _function("K32GetProcessMemoryInfo", BOOL, HANDLE, LPVOID, DWORD)
_create_job = _function("CreateJobObjectW", HANDLE, LPVOID, LPVOID)
_limit_job = _function("SetInformationJobObject", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
_join_job = _function("AssignProcessToJobObject", BOOL, HANDLE, HANDLE)


def allocate(size: int) -> int:
    """Returns the address of writable pages. Unlike those of `mmap`, they can become executable."""
    return _allocate(None, size, _MEM_COMMIT | _MEM_RESERVE, _PAGE_READWRITE)


def make_executable(address: int, size: int) -> None:
    _protect(address, size, _PAGE_EXECUTE_READ, byref(DWORD()))
    _flush_instructions(_THIS_PROCESS, address, size)


def free(address: int) -> None:
    _free(address, 0, _MEM_RELEASE)


def physical_memory() -> int:
    _memory_status(byref(status := _MemoryStatus(Length=sizeof(_MemoryStatus))))
    return status.TotalPhys


def peak_memory() -> int:
    _memory_counters(_THIS_PROCESS, byref(counters := _MemoryCounters()), sizeof(counters))
    return counters.PeakWorkingSetSize


def join_new_job(most_bytes: int | None) -> None:
    """Limits this process's memory, and makes whatever it starts end when it does.

    The job's only handle stays open here, so Windows closes it however the process ends.
    """
    job, limits = _create_job(None, None), _Limits(ProcessMemoryLimit=most_bytes or 0)
    flags = _LIMIT_KILL_ON_JOB_CLOSE | (_LIMIT_PROCESS_MEMORY if most_bytes else 0)
    limits.BasicLimitInformation.LimitFlags = flags
    _limit_job(job, _EXTENDED_LIMIT_INFORMATION, byref(limits), sizeof(limits))
    _join_job(job, _THIS_PROCESS)


def show_no_error_dialogs() -> None:
    """Turns off crash dialogs, which would wait for a click and look like a hang."""
    _kernel32.SetErrorMode(_SEM_FAILCRITICALERRORS | _SEM_NOGPFAULTERRORBOX)
