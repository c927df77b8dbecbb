"""Whole models on Apple's GPUs, through MLX. Elsewhere it runs on MLX's CPU back end."""

import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from depute.errors import missing
from depute.runtime.delegate import Binding
from depute.runtime.precision import Precision, checked
from depute.runtime.session import SessionDelegate

if TYPE_CHECKING:
    from depute.delegates.metal.session import Session


class Metal(SessionDelegate):
    """Runs on Apple's GPUs, through MLX, or elsewhere on MLX's CPU. Needs the extra `metal`.

    MLX is imported at the first use, so that an interpreter can fall back if it is missing.

    Args:
        precision: "float32", or "float16" to store and multiply in that and add up in float32.
        custom_ops: An MLX function or an `mx.fast.metal_kernel` for each custom operator's name.

    Raises:
        ValueError: The precision is unknown.
        TypeError: A custom operator is not callable.
    """

    name = "metal"

    def __init__(
        self,
        precision: Precision = "float32",
        *,
        custom_ops: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        if checked(precision) == "float16":
            self.name = "metal-fp16"
        self._precision, self._custom_ops = precision, dict(custom_ops or {})
        for op, function in self._custom_ops.items():
            if not callable(function):
                kind = type(function).__name__
                raise TypeError(f"custom_ops[{op!r}] is a {kind}, not a function or a Metal kernel")

    @property
    def device(self) -> str:
        """A description of MLX's default device."""
        return self._session.device.description

    @property
    def precision(self) -> str:
        """ "float32" or "float16", as was asked for."""
        return self._precision

    @property
    def is_software(self) -> bool:
        """Whether it runs on MLX's CPU back end, and not on a GPU."""
        return self._session.device.is_software

    def bind(self, array: np.ndarray, buffer: Any) -> Binding:
        return self._session.bind(array, buffer)

    @cached_property
    def _session(self) -> "Session":
        try:
            from depute.delegates.metal.session import Session
        except ImportError as error:
            # On Linux, `mlx` without a back end lacks its library.
            if (error.name or "").partition(".")[0] != "mlx" and "libmlx" not in str(error):
                raise
            raise missing("mlx>=0.32" if sys.platform == "darwin" else "mlx[cpu]>=0.32") from None
        return Session(self._precision == "float16", self._custom_ops)


def with_halves() -> Metal:
    return Metal("float16")
