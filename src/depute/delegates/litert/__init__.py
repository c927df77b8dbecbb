"""LiteRT's own delegates, through `ai-edge-litert`: XNNPACK, and the libraries of vendors."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from depute.model import Node
from depute.runtime.delegate import Delegate, Partition

if TYPE_CHECKING:
    from depute.delegates.litert.bridge import Bridge


class _Bridged(Delegate):
    """LiteRT is imported at the first use, so that an interpreter can fall back without it."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_bridge"}

    @property
    def device(self) -> str:
        return self._bridge.description

    def refusal(self, node: Node) -> str | None:
        return self.refusals([node])[0]

    def refusals(self, nodes: Sequence[Node]) -> Sequence[str | None]:
        return self._bridge.refusals(nodes)

    def prepare(
        self, partition: Partition, inputs: list[np.ndarray], outputs: list[np.ndarray]
    ) -> Callable[[], None]:
        return self._bridge.prepare(partition, inputs, outputs)

    def close(self) -> None:
        if bridge := vars(self).get("_bridge"):
            bridge.forget_trial()

    @cached_property
    def _bridge(self) -> "Bridge":
        return self._open()

    def _open(self) -> "Bridge":
        raise NotImplementedError


class Xnnpack(_Bridged):
    """Runs on the CPU with XNNPACK, as LiteRT does by default. Needs the extra `litert`."""

    name = "xnnpack"
    precision = "float32"
    runs_on_cpu = is_software = True

    def _open(self) -> "Bridge":
        from depute.delegates.litert.bridge import Bridge

        return Bridge(None)


class External(_Bridged):
    """Runs on a vendor's LiteRT delegate. `depute.load_delegate` makes one.

    Args:
        library: The name or path of the shared library.
        options: The library's own options. Keys and values are passed as text.
    """

    def __init__(self, library: str | os.PathLike, options: Mapping[Any, Any]) -> None:
        self._library = os.fsdecode(library)
        self._options = {str(key): str(value) for key, value in options.items()}
        self.name = os.path.basename(self._library)
        self._bridge = self._open()  # programs expect the error here

    def _open(self) -> "Bridge":
        from depute.delegates.litert.bridge import Bridge
        from depute.delegates.litert.plugin import Plugin

        return Bridge(Plugin(self._library, self._options))
