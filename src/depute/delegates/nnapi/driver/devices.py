"""The devices that NNAPI lists, and which of them to use."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from depute.delegates.nnapi.driver.abi import DEVICE_TYPES
from depute.delegates.nnapi.driver.library import Library, NnapiError

REFERENCE = "nnapi-reference"
# NPUs and DSPs are both "accelerator". A driver from before Android 10 is "unknown".
_BEST_FIRST = "accelerator", "gpu", "other", "unknown", "cpu"


@dataclass(frozen=True)
class Device:
    handle: int
    name: str
    type: str
    version: str
    level: int

    @property
    def is_cpu(self) -> bool:
        return self.type == "cpu"

    def __str__(self) -> str:
        return f"{self.name} ({self.type}, driver {self.version})"


def all_devices(library: Library) -> list[Device]:
    count = library.get("_getDeviceCount") if library.level >= 29 else 0
    found = [_device(library, library.get("_getDevice", index)) for index in range(count)]
    return sorted(found, key=lambda device: _BEST_FIRST.index(device.type))


def chosen_devices(library: Library, name: str | None) -> list[Device]:
    found = all_devices(library)
    if name is None:
        return [device for device in found if not device.is_cpu]
    if library.level < 29:
        raise NnapiError(
            f"choosing the accelerator {name!r} needs API level 29, and this is {library.level}"
        )
    if named := [device for device in found if device.name == name]:
        return named[:1]
    known = ", ".join(device.name for device in found) or "none"
    raise ValueError(f"unknown accelerator {name!r}: NNAPI has {known}")


def listed(devices: Sequence[Device]) -> tuple[Any, int]:
    """As NNAPI takes a set of devices."""
    return (ctypes.c_void_p * len(devices))(*(device.handle for device in devices)), len(devices)


def _device(library: Library, handle: int) -> Device:
    name, version = (
        (library.get(f"Device_get{what}", handle) or b"").decode(errors="replace")
        for what in ("Name", "Version")
    )
    type = DEVICE_TYPES.get(library.get("Device_getType", handle), "other")
    level = library.get("Device_getFeatureLevel", handle)
    level = level if 27 <= level < library.level else library.level
    return Device(handle, name, "cpu" if name == REFERENCE else type, version, level)
