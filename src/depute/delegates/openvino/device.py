"""One of OpenVINO's devices: how it is set up, what it can run, and compiling for it."""

import hashlib
import io
from typing import Any

from depute.delegates.openvino.library import cause, core, openvino, read
from depute.runtime import cache
from depute.runtime.foreign.bridge import Unfit
from depute.runtime.foreign.export import Exported

_BEST_FIRST = "NPU", "GPU", "CPU"
# The cache would not keep a larger model.
_MAX_CACHED = cache.MAX_BYTES // 4


def device_names(wanted: str | None) -> list[str]:
    """Those that may be used, best first. "GPU" stands for each of "GPU.0" and "GPU.1"."""
    known = core().available_devices
    kinds = _BEST_FIRST if wanted is None else [wanted.upper()]
    names = [name for kind in kinds for name in known if kind in (name, name.partition(".")[0])]
    if not names:
        what = "NPU, GPU or CPU" if wanted is None else f"device {wanted!r}"
        raise ValueError(f"OpenVINO finds no {what} here: it has {', '.join(known) or 'none'}")
    return names


class Device:
    def __init__(self, name: str, allows_loss: bool) -> None:
        self.name, self.is_cpu = name, name.startswith("CPU")
        self.description = f"{name} ({self._property('FULL_DEVICE_NAME').strip()})"
        abilities = self._property("OPTIMIZATION_CAPABILITIES")
        self.uses_halves = allows_loss and "FP16" in abilities
        self.takes_floats = self.uses_halves or "FP32" in abilities
        self._can_export = "EXPORT_IMPORT" in abilities
        # Left alone, it computes in bfloat16 or float16 wherever the hardware has them.
        in_full = self.takes_floats and not self.uses_halves
        self._settings: dict[str, Any] = {"INFERENCE_PRECISION_HINT": "f32" if in_full else "f16"}
        if self.is_cpu:
            self._settings |= {
                # Its 8-bit kernels saturate on a CPU without VNNI.
                "LP_TRANSFORMS_MODE": False,
                "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
                "ENABLE_HYPER_THREADING": True,
                "ENABLE_CPU_PINNING": False,
            }
        # What a compiled model depends on, beyond these settings.
        facts = "DEVICE_ARCHITECTURE", "NPU_DRIVER_VERSION", "NPU_COMPILER_VERSION"
        offered = self._property("SUPPORTED_PROPERTIES")
        details = [str(self._property(fact)) for fact in facts if fact in offered]
        self._identity = openvino().__version__, self.description, abilities, details

    def check(self, exported: Exported, shapes: dict[int, tuple[int, ...]]) -> None:
        """Raises `Unfit` unless the model would run here, with outputs of these shapes."""
        subject = self._subject("check", exported, self._settings)
        if reason := cache.cached(subject, lambda: self._why_unfit(exported, shapes)):
            raise Unfit(reason)

    def compile(self, exported: Exported, threads: int) -> Any:
        settings = self._settings | ({"INFERENCE_NUM_THREADS": threads} if self.is_cpu else {})
        compiled = None

        def fresh() -> Any:
            return core().compile_model(read(exported.content), self.name, settings)

        def blob() -> bytes:
            nonlocal compiled
            compiled = fresh()
            return compiled.export_model().getvalue()

        if not self._can_export or len(exported.content) > _MAX_CACHED or not cache.folder():
            return fresh()
        try:
            stored = cache.cached(self._subject("compile", exported, settings), blob)
            return compiled or core().import_model(io.BytesIO(stored), self.name, settings)
        except RuntimeError:  # such as after an update of the driver
            return compiled or fresh()

    def _why_unfit(self, exported: Exported, shapes: dict[int, tuple[int, ...]]) -> str | None:
        opened = core()
        try:
            model = read(exported.content)
            found = {index: model.output(str(index)).partial_shape for index in shapes}
        except RuntimeError as error:
            return f"OpenVINO cannot read it: {cause(error)}"
        for index, shape in shapes.items():
            if found[index] != openvino().PartialShape(list(shape)):
                return f"OpenVINO makes its shape {found[index]}, not {list(shape)}"
        if self.is_cpu:  # it runs whatever can be read, and asking takes as long as compiling
            return None
        supported = opened.query_model(model, self.name, self._settings)
        lacking = {
            op.get_type_name() for op in model.get_ops() if op.friendly_name not in supported
        }
        lacking -= {"Parameter", "Constant", "Result"}
        return f"the {self.name} lacks {', '.join(sorted(lacking))}" if lacking else None

    def _subject(self, job: str, exported: Exported, settings: dict[str, Any]) -> tuple:
        return "openvino", job, self._identity, settings, hashlib.sha256(exported.content).digest()

    def _property(self, key: str) -> Any:
        return core().get_property(self.name, key)
