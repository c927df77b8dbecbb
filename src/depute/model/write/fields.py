"""Brings a stored table up to date with a value that may have been edited."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from depute.errors import ModelError
from depute.model.flatbuffer import text
from depute.model.graph import Fields, Subgraph, Tensor


def updated(stored: Fields | None, **fields: Any) -> dict[str, Any]:
    """A field that already means what is wanted stays as it is stored, or stays absent."""
    if stored is None:
        return fields
    changed = {name: value for name, value in fields.items() if not means(stored.get(name), value)}
    return {**stored, **changed}


def means(stored: Any, value: Any) -> bool:
    """Whether a stored string, number or vector reads as `value`. An absent one is empty, or 0."""
    if isinstance(value, str):
        return name_of(stored) == value
    if isinstance(value, tuple | list | np.ndarray):
        return np.array_equal(() if stored is None else stored, value)
    return bool((stored or 0) == value)


def name_of(stored: bytes | str | None) -> str:
    return stored if isinstance(stored, str) else text(stored or b"")


class Positions:
    """Where each of a subgraph's tensors is written."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._of_tensor = {tensor: i for i, tensor in enumerate(subgraph.tensors)}
        self._by_index: dict[int, list[Tensor]] = {}
        for tensor in self._of_tensor:
            self._by_index.setdefault(tensor.index, []).append(tensor)

    def of(self, tensors: Sequence[Tensor | None]) -> list[int]:
        try:
            return [self._of_tensor[tensor] if tensor else -1 for tensor in tensors]
        except KeyError as error:
            (tensor,) = error.args
            raise ModelError(
                f"tensor {tensor.index} ({tensor.name!r}) is used, but is not in its subgraph"
            ) from None

    def of_index(self, index: int, user: str) -> int:
        """Of the tensor whose `index` this is."""
        if len(found := self._by_index.get(index, [])) != 1:
            raise ModelError(
                f"{user} refers to tensor {index}, but {len(found)} tensors have that index"
            )
        return self._of_tensor[found[0]]
