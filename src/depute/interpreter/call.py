"""`interpreter(x)`: arrays in, arrays out."""

from collections.abc import KeysView, Mapping, Sequence
from typing import Any

import numpy as np

from depute.interpreter import tensors
from depute.model import Signature, Tensor
from depute.runtime.execute.executor import Executor


class Outputs(tuple):
    """A model's outputs, in its own order. A name also serves as an index."""

    _positions: Mapping[str, int]

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._positions[key] if isinstance(key, str) else key)

    def keys(self) -> KeysView[str]:
        return self._positions.keys()


def call(
    executor: Executor,
    signatures: Sequence[Signature],
    ordered: Sequence[Any],
    named: dict[str, Any],
) -> Any:
    inputs, outputs = executor.stored.inputs, executor.stored.outputs
    signature = next((each for each in signatures if each.subgraph == 0), None)
    names = _names(inputs, signature.inputs if signature else {})
    aliases = {tensor.name: position for position, tensor in enumerate(inputs)} | names
    values = dict(enumerate(ordered))
    for name, value in named.items():
        if name not in aliases:
            raise ValueError(f"The model has no input {name!r}: its inputs are {list(names)}")
        if aliases[name] in values:
            raise ValueError(f"The input {name!r} is given twice")
        values[aliases[name]] = value
    if values.keys() != set(range(len(inputs))):
        raise ValueError(f"Got {len(values)} inputs, but the model's are {list(names)}")

    run(executor, {t.index: _converted(values[i], t) for i, t in enumerate(inputs)})
    results = Outputs(tensors.read(executor, tensor.index) for tensor in outputs)
    results._positions = _names(outputs, signature.outputs if signature else {})
    return results[0] if len(results) == 1 else results


def run(executor: Executor, values: Mapping[int, Any]) -> None:
    """Resizes the inputs to fit their values, sets them and runs."""
    for index, value in values.items():
        if np.shape(value) != executor.shape(index):
            tensors.resize(executor, index, np.shape(value), strict=False)
    executor.allocate()
    for index, value in values.items():
        tensors.write(executor, index, value)
    executor.invoke()


def _names(ends: Sequence[Tensor], signed: Mapping[str, int]) -> dict[str, int]:
    """The position of each, by its name in the signature, or else its own."""
    by_index = {index: name for name, index in signed.items()}
    return {by_index.get(t.index, t.name): position for position, t in enumerate(ends)}


def _converted(value: Any, tensor: Tensor) -> np.ndarray:
    """Any number may become a float. An integer becomes another type only if it fits."""
    array, wanted = np.asarray(value), tensor.dtype
    if array.dtype == wanted or array.dtype.kind not in "fiu":
        return array
    if wanted.kind in "fc":
        return array.astype(wanted)
    if array.dtype.kind != "f" and wanted.kind in "iu" and (array.astype(wanted) == array).all():
        return array.astype(wanted)
    return array
