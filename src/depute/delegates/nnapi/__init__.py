"""A phone's NPU, DSP or GPU, through Android's Neural Networks API."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from depute.model import Node
from depute.runtime.delegate import Delegate, Partition

if TYPE_CHECKING:
    from depute.delegates.nnapi.session import Session

_PREFERENCES = "low_power", "fast_single_answer", "sustained_speed"


class Nnapi(Delegate):
    """An Android phone's NPU, DSP or GPU, through NNAPI.

    `accelerator_name` is one of `accelerators()`. Without it, an NPU or a DSP comes first, then a
    GPU, and NNAPI's own CPU code is not used. `allow_fp16` lets float32 be computed in float16.

    The library is opened at its first use, so that an interpreter can fall back if there is none.
    """

    name = "nnapi"

    def __init__(
        self,
        accelerator_name: str | None = None,
        allow_fp16: bool = False,
        preference: str = "fast_single_answer",
    ) -> None:
        if not isinstance(accelerator_name, str | None):
            raise TypeError(f"accelerator_name is text or None, not {accelerator_name!r}")
        if not isinstance(allow_fp16, bool | np.bool_):
            raise TypeError(f"allow_fp16 is True or False, not {allow_fp16!r}")
        if preference not in _PREFERENCES:
            raise ValueError(f"preference is {' or '.join(_PREFERENCES)}, not {preference!r}")
        if allow_fp16:
            self.name = "nnapi-fp16"
        self._settings = accelerator_name, bool(allow_fp16), preference

    def __getstate__(self) -> dict[str, Any]:
        """It opens the library anew where it arrives."""
        return {name: value for name, value in vars(self).items() if name != "_session"}

    @staticmethod
    def accelerators() -> list[str]:
        """The names of NNAPI's devices, the preferred first. Before Android 10 it names none."""
        from depute.delegates.nnapi.driver.devices import all_devices
        from depute.delegates.nnapi.driver.library import Library

        return [device.name for device in all_devices(Library())]

    @property
    def device(self) -> str:
        return self._session.description()

    @property
    def precision(self) -> str:
        """It is "float16" if that is allowed and NNAPI has the option, or else "float32"."""
        return "float16" if self._session.is_relaxed else "float32"

    @property
    def is_software(self) -> bool:
        """Whether no accelerator is known to do the work. Before Android 10, none can be."""
        return all(device.is_cpu for device in self._session.devices)

    def refusal(self, node: Node) -> str | None:
        return self.refusals([node])[0]

    def refusals(self, nodes: Sequence[Node]) -> Sequence[str | None]:
        return self._session.refusals(nodes)

    def prepare(
        self, partition: Partition, inputs: list[np.ndarray], outputs: list[np.ndarray]
    ) -> Callable[[], None]:
        return self._session.prepare(partition, inputs, outputs)

    def close(self) -> None:
        if session := vars(self).pop("_session", None):
            session.close()

    @cached_property
    def _session(self) -> "Session":
        from depute.delegates.nnapi.session import Session

        return Session(*self._settings)


def with_halves() -> Nnapi:
    return Nnapi(allow_fp16=True)
