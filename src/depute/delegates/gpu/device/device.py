"""A wgpu device, with its pipelines and constants. The process has one for each adapter.

wgpu aborts the process if a submission is invalid. Its other calls raise, so the same faults are
met with those first. For the same reason buffers are let go, and never destroyed.
"""

import os
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import wgpu

from depute.delegates.gpu.device import adapters
from depute.delegates.gpu.view import Constant
from depute.model.file import let_go
from depute.runtime.execute.host import flat

Usage = wgpu.BufferUsage
STORAGE = Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST
_REMEMBERED_PIPELINES = 1024

_FIRST_PROCESS = os.getpid()
_opening = threading.Lock()
_by_adapter: dict[wgpu.GPUAdapter, "Device"] = {}
_by_handle = WeakValueDictionary[int, "Device"]()


def open_device(backend: str | None, wanted: Any) -> "Device":
    """`wanted` is None, part of an adapter's name, an adapter or a device."""
    _refuse_if_forked()
    with _opening:
        if isinstance(wanted, wgpu.GPUDevice):
            return _by_handle.get(id(wanted)) or Device(wanted)
        if wanted is None or isinstance(wanted, str):
            wanted = adapters.choose(backend, wanted)
        if not isinstance(wanted, wgpu.GPUAdapter):
            raise TypeError(f"adapter is a name, a GPUAdapter or a GPUDevice, not {wanted!r}")
        if wanted not in _by_adapter or _by_adapter[wanted].is_lost():
            features = [*{"shader-f16"} & wanted.features]
            _by_adapter[wanted] = Device(wanted.request_device_sync(required_features=features))
        return _by_adapter[wanted]


def _refuse_if_forked() -> None:
    """A driver's threads are gone in the child, which would wait for them for ever."""
    if os.getpid() != _FIRST_PROCESS and _by_handle:
        raise RuntimeError("a GPU driver does not survive a fork: use the 'spawn' start method")


class Device:
    def __init__(self, handle: wgpu.GPUDevice) -> None:
        self.handle, self.limits = handle, handle.limits
        self.description = adapters.describe(handle.adapter)
        self.is_software = adapters.is_software(handle.adapter)
        self.pipeline = lru_cache(_REMEMBERED_PIPELINES)(self._pipeline)
        self.layout = lru_cache(None)(self._layout)
        self._lock = threading.RLock()
        self._constants = WeakValueDictionary[Hashable, _Uploaded]()
        with self.in_use():
            self._word = self.buffer(4)
        _by_handle[id(handle)] = self

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """One thread at a time, since OpenGL aborts after a short wait for its context."""
        _refuse_if_forked()
        with self._lock:
            try:
                yield
            except wgpu.GPUError as error:
                cause = " ".join(str(error).rpartition("Caused by:")[2].split())
                raise (MemoryError if "enough memory" in cause else RuntimeError)(cause) from None

    def is_lost(self) -> bool:
        try:
            with self.in_use():
                self.buffer(4)
        except RuntimeError:
            return True
        return False

    def buffer(self, size: int, usage: int = STORAGE) -> wgpu.GPUBuffer:
        return self.handle.create_buffer(size=max(size + -size % 4, 4), usage=usage)

    def constant(self, constant: Constant) -> "_Uploaded":
        source = constant.source
        key = source.ctypes.data, source.shape, source.strides, source.dtype, constant.form
        if (found := self._constants.get(key)) is None:
            found = self._constants[key] = _Uploaded(self.buffer(constant.size), source)
            self.write(found.buffer, constant.arrange(source))
            let_go(source)
        return found

    def write(self, buffer: wgpu.GPUBuffer, values: np.ndarray) -> None:
        """It goes up with the next submission."""
        raw = values.reshape(-1).view(np.uint8)
        if spare := -raw.size % 4:
            raw = np.concatenate([raw, np.zeros(spare, np.uint8)])
        if raw.size:
            self.handle.queue.write_buffer(buffer, 0, raw)

    def submit(self, encoder: wgpu.GPUCommandEncoder) -> None:
        """`finish` raises if the device is lost. What it gives leaks unless it is submitted."""
        self.handle.queue.submit([encoder.finish()])

    def read(self, mappable: wgpu.GPUBuffer, arrays: Sequence[np.ndarray]) -> None:
        """Waits for what was submitted. The arrays lie one after another, each in whole words."""
        mappable.map_sync("READ_NOSYNC")  # plain READ would make a submission of its own
        try:
            content, start = mappable.read_mapped(copy=False), 0
            for array in (array for array in arrays if array.size):
                flat(array)[:] = content[start : start + array.nbytes]
                start += array.nbytes + -array.nbytes % 4
        finally:
            mappable.unmap()

    def fetch(self, buffer: wgpu.GPUBuffer, array: np.ndarray) -> None:
        mappable = self.buffer(array.nbytes, Usage.MAP_READ | Usage.COPY_DST)
        encoder = self.handle.create_command_encoder()
        encoder.copy_buffer_to_buffer(buffer, 0, mappable, 0, mappable.size)
        self.submit(encoder)
        self.read(mappable, [array])

    def wait(self) -> None:
        """Until all that was submitted is done, and the buffers that were let go are free."""
        self.fetch(self._word, np.zeros(1, np.int32))

    def _layout(self, written: tuple[bool, ...]) -> wgpu.GPUBindGroupLayout:
        kinds = ["uniform", *("storage" if flag else "read-only-storage" for flag in written)]
        entries = [
            {"binding": i, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
            for i, kind in enumerate(kinds)
        ]
        return self.handle.create_bind_group_layout(entries=entries)

    def _pipeline(self, text: str, written: tuple[bool, ...]) -> wgpu.GPUComputePipeline:
        module = self.handle.create_shader_module(code=text)
        layout = self.handle.create_pipeline_layout(bind_group_layouts=[self.layout(written)])
        stage = {"module": module, "entry_point": "main"}
        return self.handle.create_compute_pipeline(layout=layout, compute=stage)


class _Uploaded:
    """It holds its source, so that no other array can come to have that address."""

    def __init__(self, buffer: wgpu.GPUBuffer, source: np.ndarray) -> None:
        self.buffer, self.source = buffer, source
