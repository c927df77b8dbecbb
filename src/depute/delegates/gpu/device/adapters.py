"""Finds the adapter that was asked for."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import wgpu

from depute.delegates.gpu.backends import BACKENDS, backend_named

_KINDS = "DiscreteGPU", "IntegratedGPU"
# OpenGL does not say what kind an adapter is, and wgpu does not know all of these.
_SOFTWARE = re.compile("llvmpipe|lavapipe|softpipe|swiftshader|basic render|software", re.I)

# Without a handler, Python would print wgpu's log.
logging.getLogger("wgpu").addHandler(logging.NullHandler())


def choose(backend: str | None, name: str | None) -> wgpu.GPUAdapter:
    """The best of those that fit. wgpu's own environment variables stand in for the arguments."""
    backend = backend or os.environ.get("WGPU_BACKEND_TYPE", "").strip()
    backend = backend and backend_named(backend)
    name = name or os.getenv("WGPUPY_WGPU_ADAPTER_NAME")
    if not (adapters := sorted(_adapters(), key=_rank)):
        raise RuntimeError("there is no adapter: install a driver for Vulkan or OpenGL ES")
    for adapter in adapters:
        is_named = not name or name.lower() in f"{describe(adapter)} {adapter.summary}".lower()
        if is_named and backend in ("", _backend(adapter)):
            return adapter
    wanted = " on ".join(filter(None, [name and repr(name), backend]))
    known = "; ".join(map(describe, adapters))
    raise RuntimeError(f"there is no adapter for {wanted}, only {known}")


def describe(adapter: wgpu.GPUAdapter) -> str:
    info, label = adapter.info, ", in software" if is_software(adapter) else ""
    return f"{info['device']} on {info['backend_type']} ({info['description']}){label}"


def is_software(adapter: wgpu.GPUAdapter) -> bool:
    return adapter.info["adapter_type"] == "CPU" or bool(_SOFTWARE.search(adapter.info["device"]))


def _backend(adapter: wgpu.GPUAdapter) -> str:
    return BACKENDS.get(adapter.info["backend_type"], "opengl")


def _rank(adapter: wgpu.GPUAdapter) -> tuple[bool, int, int]:
    kind = (*_KINDS, adapter.info["adapter_type"]).index(adapter.info["adapter_type"])
    return is_software(adapter), kind, [*BACKENDS.values()].index(_backend(adapter))


@cache
def _adapters() -> list[wgpu.GPUAdapter]:
    with _quiet_wayland():
        return wgpu.gpu.enumerate_adapters_sync()


@contextmanager
def _quiet_wayland() -> Iterator[None]:
    """Drivers look for a display, and libwayland prints an error if it has no folder to look in."""
    if sys.platform != "linux" or {"XDG_RUNTIME_DIR", "WAYLAND_DISPLAY"} & os.environ.keys():
        yield
        return
    os.environ["WAYLAND_DISPLAY"] = os.devnull  # a whole path needs no folder
    try:
        yield
    finally:
        os.environ.pop("WAYLAND_DISPLAY", None)
