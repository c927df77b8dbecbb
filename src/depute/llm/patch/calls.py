"""Calling a user's functions, so that whatever goes wrong in one is a clear error."""

import inspect
import threading
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from depute.errors import InvokeError
from depute.model import Shape

Function = Callable[..., Any]


@dataclass(frozen=True)
class Seen:
    """One run of one block, as a patch's `watch` gets it. The arrays are copies.

    Attributes:
        kind: "attention" or "ffn".
        layer: The layer's number, from 0.
        inputs: The block's inputs, named as the arguments of a function for it are.
        output: The block's result.
        weights: The model's own attention weights, [heads, tokens, keys]. None for an FFN.
    """

    kind: str
    layer: int
    inputs: Mapping[str, np.ndarray]
    output: np.ndarray
    weights: np.ndarray | None = None


class Filled(threading.local):
    """How many rows of the current chunk are tokens, and not padding. None stands for all."""

    tokens: int | None = None


class Hook:
    """One of a patch's functions, for one layer."""

    def __init__(self, function: Function, role: str, layer: int, **offers: object) -> None:
        """Passes `layer` and each of `offers` to the function, if it has such a parameter."""
        wanted = _keywords(function)
        offers = {key: value for key, value in {"layer": layer, **offers}.items() if key in wanted}
        self._function, self._name = partial(function, **offers), f"the patch's {role}"
        self._place = f"in layer {layer}"

    def __call__(self, *arguments: object) -> Any:
        try:
            return self._function(*arguments)
        except Exception as error:
            raise InvokeError(f"{self._name} raised {described(error)}, {self._place}") from error

    def array(self, shape: Shape, axes: str, *arguments: object) -> np.ndarray:
        result = self(*arguments)
        try:
            values = np.asarray(result)
        except (TypeError, ValueError, RuntimeError):
            values = np.array(None)
        if values.dtype.kind not in "fiu" or values.shape != shape:
            is_array = values.dtype.kind in "fiuc"
            got = f"{values.dtype} {[*values.shape]}" if is_array else type(result).__name__
            wanted = f"numbers in the shape {axes} = {[*shape]}"
            raise InvokeError(f"{self._name} returned {got} {self._place}, and not {wanted}")
        return values


def described(error: Exception) -> str:
    """Describes an error, with its innermost line that is neither in depute nor in a library."""
    ours = str(Path(__file__).parents[2])
    frames = (f for f in traceback.extract_tb(error.__traceback__) if "-packages" not in f.filename)
    own = [f for f in frames if not f.filename.startswith((ours, "<"))]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())}{place}"


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _keywords(function: Function) -> set[str]:
    try:
        return {*inspect.signature(function).parameters}
    except ValueError:  # some that are built in do not say
        return set()
