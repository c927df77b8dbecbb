"""Intel's NPUs, GPUs and CPUs, through OpenVINO."""

from functools import cached_property
from typing import TYPE_CHECKING

from depute.runtime.precision import Precision, allows_float16
from depute.runtime.session import DriverDelegate

if TYPE_CHECKING:
    from depute.delegates.openvino.bridge import Bridge


class OpenVino(DriverDelegate):
    """Runs on Intel's NPU, GPU or CPU, through OpenVINO. Needs the extra `openvino`.

    OpenVINO is imported at the first use, so that an interpreter can fall back without it.

    Args:
        device: OpenVINO's name for one, such as "NPU" or "GPU.1". The default is the first of NPU,
            GPU and CPU that is present.
        precision: "float32", the default, or "float16" to compute in that where the device can.
            With "float32", a device that lacks it gets only quantized nodes.
        allow_precision_loss: The older spelling of `precision="float16"`.

    Raises:
        ValueError: The precision is unknown, or the two spellings contradict each other.
    """

    name = "openvino"

    def __init__(
        self,
        device: str | None = None,
        allow_precision_loss: bool = False,
        *,
        precision: Precision | None = None,
    ) -> None:
        if not isinstance(device, str | None):
            raise TypeError(f"device is a name such as 'NPU', not {device!r}")
        self._allows_loss = allows_float16(precision, allow_precision_loss=allow_precision_loss)
        if self._allows_loss:
            self.name = "openvino-fp16"
        self._wanted = device

    @property
    def device(self) -> str:
        """A description of the device that was chosen."""
        return self._session.description

    @property
    def precision(self) -> str:
        """What nodes that are not quantized are computed in: "float32" or "float16"."""
        device = self._session.for_floats
        return "float16" if device and device.uses_halves else "float32"

    @property
    def runs_on_cpu(self) -> bool:
        """Whether the chosen device is the CPU."""
        return self._session.best.is_cpu

    is_software = runs_on_cpu

    @cached_property
    def _session(self) -> "Bridge":
        from depute.delegates.openvino.bridge import Bridge

        return Bridge(self._wanted, self._allows_loss)


def with_halves() -> OpenVino:
    return OpenVino(precision="float16")
