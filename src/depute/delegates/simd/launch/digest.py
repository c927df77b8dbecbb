"""Names for graphs and constants, which are equal only if the contents are."""

import hashlib
import io
import pickle
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from depute.model import Node, Tensor
from depute.model.file import let_go

_of_values = WeakKeyDictionary[Tensor, bytes]()


def of_values(constant: Tensor) -> bytes:
    """Of its bytes alone, whatever their shape."""
    if constant not in _of_values:
        data = constant.data
        assert data is not None
        content = _plain(data.tolist()) if data.dtype.hasobject else raw(data).data
        _of_values[constant] = hashlib.sha256(content).digest()
        let_go(data)
    return _of_values[constant]


def of_graph(nodes: Sequence[Node], *ends: Sequence[Tensor]) -> bytes:
    """Everything but the tensors' names and indices, which no kernel depends on."""
    numbers: dict[Tensor, int] = {}

    def numbered(*groups: Sequence[Tensor]) -> list[list[int]]:
        return [[numbers.setdefault(t, len(numbers)) for t in group] for group in groups]

    structure = [
        (n.label, n.version, n.omitted, dict(n.options), n.custom_options, numbered(*_tensors(n)))
        for n in nodes
    ]
    return hashlib.sha256(
        _plain([structure, numbered(*ends), [*map(_described, numbers)]])
    ).digest()


def raw(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _tensors(node: Node) -> tuple[Sequence[Tensor], ...]:
    return node.inputs, node.outputs, node.intermediates


def _described(tensor: Tensor) -> tuple:
    q = tensor.quantization
    grid = q and (q.scales.shape, q.scales.tobytes(), q.zero_points.tobytes(), q.axis, q.blocks)
    values = None if tensor.data is None else of_values(tensor)
    return tensor.shape, tensor.type, tensor.is_variable, grid, values


def _plain(value: object) -> bytes:
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.fast = True  # or else it would matter which equal values are one object
    pickler.dump(value)
    return file.getvalue()
