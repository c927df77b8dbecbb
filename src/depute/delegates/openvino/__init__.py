"""Intel's NPUs, GPUs and CPUs, through OpenVINO."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from depute.model import Node
from depute.runtime.delegate import Delegate, Partition

if TYPE_CHECKING:
    from depute.delegates.openvino.bridge import Bridge


class OpenVino(Delegate):
    """Intel's NPU, GPU or CPU, through OpenVINO.

    `device` is OpenVINO's name for one, such as "NPU" or "GPU.1". The default is the first of those
    three that is present. `allow_precision_loss` computes in float16, if the device can. Without
    it, a device that has no float32 gets only quantized nodes.

    OpenVINO is imported at the first use, so that an interpreter can fall back without it.
    """

    name = "openvino"

    def __init__(self, device: str | None = None, allow_precision_loss: bool = False) -> None:
        if not isinstance(device, str | None):
            raise TypeError(f"device is a name such as 'NPU', not {device!r}")
        if not isinstance(allow_precision_loss, bool | np.bool_):
            raise TypeError(f"allow_precision_loss is True or False, not {allow_precision_loss!r}")
        if allow_precision_loss:
            self.name = "openvino-fp16"
        self._wanted, self._allows_loss = device, bool(allow_precision_loss)

    def __getstate__(self) -> dict[str, Any]:
        """It finds a device anew where it arrives."""
        return {name: value for name, value in vars(self).items() if name != "_bridge"}

    @property
    def device(self) -> str:
        return self._bridge.description

    @property
    def precision(self) -> str:
        """What nodes that are not quantized are computed in: "float32" or "float16"."""
        device = self._bridge.for_floats
        return "float16" if device and device.uses_halves else "float32"

    @property
    def runs_on_cpu(self) -> bool:
        return self._bridge.best.is_cpu

    is_software = runs_on_cpu

    def refusal(self, node: Node) -> str | None:
        return self.refusals([node])[0]

    def refusals(self, nodes: Sequence[Node]) -> Sequence[str | None]:
        return self._bridge.refusals(nodes)

    def prepare(
        self, partition: Partition, inputs: list[np.ndarray], outputs: list[np.ndarray]
    ) -> Callable[[], None]:
        return self._bridge.prepare(partition, inputs, outputs)

    @cached_property
    def _bridge(self) -> "Bridge":
        from depute.delegates.openvino.bridge import Bridge

        return Bridge(self._wanted, self._allows_loss)


def with_halves() -> OpenVino:
    return OpenVino(allow_precision_loss=True)
