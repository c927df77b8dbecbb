"""A phone's NPU, DSP or GPU, through Android's Neural Networks API."""

from functools import cached_property
from typing import TYPE_CHECKING

from depute.runtime.precision import Precision, allows_float16
from depute.runtime.session import DriverDelegate

if TYPE_CHECKING:
    from depute.delegates.nnapi.session import Session

_PREFERENCES = "low_power", "fast_single_answer", "sustained_speed"


class Nnapi(DriverDelegate):
    """Runs on an Android phone's NPU, DSP or GPU, through NNAPI.

    The library is opened at its first use, so that an interpreter can fall back if there is none.

    Args:
        accelerator_name: One of `accelerators()`. Without it, an NPU or a DSP comes first, then a
            GPU, and NNAPI's own CPU code is not used.
        precision: "float32", the default, or "float16" to let the driver compute in that.
        preference: "fast_single_answer", "sustained_speed" or "low_power", for the driver.
        allow_fp16: The older spelling of `precision="float16"`.

    Raises:
        ValueError: An argument has an unknown value, or the two spellings contradict each other.
    """

    name = "nnapi"

    def __init__(
        self,
        accelerator_name: str | None = None,
        allow_fp16: bool = False,
        preference: str = "fast_single_answer",
        *,
        precision: Precision | None = None,
    ) -> None:
        if not isinstance(accelerator_name, str | None):
            raise TypeError(f"accelerator_name is text or None, not {accelerator_name!r}")
        if preference not in _PREFERENCES:
            raise ValueError(f"preference is {' or '.join(_PREFERENCES)}, not {preference!r}")
        if is_relaxed := allows_float16(precision, allow_fp16=allow_fp16):
            self.name = "nnapi-fp16"
        self._settings = accelerator_name, is_relaxed, preference

    @staticmethod
    def accelerators() -> list[str]:
        """Returns the names of NNAPI's devices, the preferred first, or none before Android 10."""
        from depute.delegates.nnapi.driver.devices import all_devices
        from depute.delegates.nnapi.driver.library import Library

        return [device.name for device in all_devices(Library())]

    @property
    def device(self) -> str:
        """A description of the devices in use."""
        return self._session.description()

    @property
    def precision(self) -> str:
        """ "float16" if that was asked for and NNAPI has the option, or else "float32"."""
        return "float16" if self._session.is_relaxed else "float32"

    @property
    def is_software(self) -> bool:
        """Whether no accelerator is known to do the work. Before Android 10, none can be."""
        return all(device.is_cpu for device in self._session.devices)

    @cached_property
    def _session(self) -> "Session":
        from depute.delegates.nnapi.session import Session

        return Session(*self._settings)


def with_halves() -> Nnapi:
    return Nnapi(precision="float16")
