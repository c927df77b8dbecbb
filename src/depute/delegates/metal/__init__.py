"""Whole models on Apple's GPUs, through MLX. Elsewhere it runs on MLX's CPU back end."""

import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from depute.model import Node
from depute.runtime.delegate import Binding, Delegate, Partition

if TYPE_CHECKING:
    from depute.delegates.metal.session import Session

_PRECISIONS = "float32", "float16"


class Metal(Delegate):
    """Each partition as one compiled MLX function, on MLX's default device.

    With the `precision` "float16", float layers store and multiply in it, and add up in float32.
    `custom_ops` has an MLX function or an `mx.fast.metal_kernel` for custom operators, by their
    names.

    MLX is imported at the first use, so that an interpreter can fall back if it is missing.
    """

    name = "metal"

    def __init__(
        self,
        precision: str = "float32",
        *,
        custom_ops: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        if precision not in _PRECISIONS:
            raise ValueError(f"precision is {' or '.join(_PRECISIONS)}, not {precision!r}")
        if precision == "float16":
            self.name = "metal-fp16"
        self._precision, self._custom_ops = precision, dict(custom_ops or {})
        for op, function in self._custom_ops.items():
            if not callable(function):
                kind = type(function).__name__
                raise TypeError(f"custom_ops[{op!r}] is a {kind}, not a function or a Metal kernel")

    def __getstate__(self) -> dict[str, Any]:
        """It finds a device anew where it arrives."""
        return {name: value for name, value in vars(self).items() if name != "_session"}

    @property
    def device(self) -> str:
        return self._session.device.description

    @property
    def precision(self) -> str:
        return self._precision

    @property
    def is_software(self) -> bool:
        """Whether it runs on MLX's CPU back end, and not on a GPU."""
        return self._session.device.is_software

    def refusal(self, node: Node) -> str | None:
        return self._session.refusal(node)

    def prepare(
        self, partition: Partition, inputs: list[np.ndarray], outputs: list[np.ndarray]
    ) -> Callable[[], None]:
        return self._session.prepare(partition, inputs, outputs)

    def bind(self, array: np.ndarray, buffer: Any) -> Binding:
        return self._session.bind(array, buffer)

    def close(self) -> None:
        vars(self).pop("_session", None)

    @cached_property
    def _session(self) -> "Session":
        try:
            from depute.delegates.metal.session import Session
        except ImportError as error:
            # On Linux, `mlx` without a back end lacks its library.
            if (error.name or "").partition(".")[0] != "mlx" and "libmlx" not in str(error):
                raise
            raise ModuleNotFoundError(f"mlx is missing: pip install '{_package()}'") from None
        return Session(self._precision == "float16", self._custom_ops)


def with_halves() -> Metal:
    return Metal("float16")


def _package() -> str:
    return "mlx>=0.32" if sys.platform == "darwin" else "mlx[cpu]>=0.32"
