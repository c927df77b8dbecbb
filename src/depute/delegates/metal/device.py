"""MLX's device, with one stream that all threads take turns on."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import mlx.core as mx

_lock = threading.RLock()
_opened: dict[str, "Device"] = {}


class Device:
    def __init__(self, handle: mx.Device) -> None:
        self.is_software: bool = handle.type == mx.cpu
        self.has_metal: bool = not self.is_software and mx.metal.is_available()
        name, library = mx.device_info(handle)["device_name"], f"MLX {version('mlx')}"
        if self.is_software:
            self.description = f"{name} (the CPU back end of {library}: software, not Metal)"
        else:
            self.description = f"{name} ({'Metal' if self.has_metal else 'CUDA'}, {library})"
            # Or else newer GPUs multiply float32 matrices with fewer bits. MLX reads it once.
            os.environ.setdefault("MLX_ENABLE_TF32", "0")
        # A thread's default stream would cost a worker or a queue for each thread that ever ran.
        self._stream, self._process = mx.new_thread_unsafe_stream(handle), os.getpid()
        self._is_ending = False
        atexit.register(self._end)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.check_process()
        with _lock:
            if self._is_ending and threading.current_thread() is not threading.main_thread():
                raise RuntimeError("the process is ending")
            with mx.stream(self._stream):
                yield

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("MLX would hang in a forked child: use the spawn start method")

    def _end(self) -> None:
        """Python would stop a daemon thread inside MLX, which aborts the process."""
        if os.getpid() == self._process:
            with _lock:
                self._is_ending = True


def open_device() -> Device:
    """MLX's default one. A stream cannot be freed, so the process keeps it."""
    for device in [*_opened.values()]:
        device.check_process()  # before the lock, which a thread of the parent may have held
    with _lock:
        handle = mx.default_device()
        if str(handle) not in _opened:
            _opened[str(handle)] = Device(handle)
        return _opened[str(handle)]
