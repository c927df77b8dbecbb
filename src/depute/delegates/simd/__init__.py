"""The default delegate: native kernels, generated for each layer's shape and this CPU."""

from collections.abc import Callable

import numpy as np

from depute.model import Node
from depute.runtime.delegate import Delegate, Partition


class Simd(Delegate):
    """Native kernels, generated for each layer and for this CPU."""

    name = "simd"

    def __init__(self) -> None:
        try:
            from depute.delegates.simd.compiler import Compiler
        except ModuleNotFoundError as error:
            if error.name is None or not error.name.startswith("llvmlite"):
                raise
            raise ModuleNotFoundError("llvmlite is missing: pip install llvmlite") from None
        self._compiler = Compiler()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()  # it is made anew for the CPU that it arrives on

    @property
    def device(self) -> str:
        return self._compiler.device

    def refusal(self, node: Node) -> str | None:
        return self._compiler.refusal(node)

    def prepare(
        self, partition: Partition, inputs: list[np.ndarray], outputs: list[np.ndarray]
    ) -> Callable[[], None]:
        return self._compiler.compile(partition, inputs, outputs)
