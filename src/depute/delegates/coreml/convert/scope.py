"""Where each tensor is in the program that is being made."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from depute.delegates.coreml.convert.layout import View
from depute.delegates.coreml.program import FLOATS, MAX_INT, Constant, Program, Value, constant
from depute.lower import Unsupported
from depute.model import Tensor
from depute.ops.helpers.quantized import dequantize, is_quantized, scale_of, zero_of

NO_INT64 = "Core ML has no INT64"
_INTEGERS = {"INT32": "int32", "INT64": "int32", "BOOL": "bool"}


class Scope:
    """A quantized tensor is held as its real values, and an INT64 as an INT32."""

    def __init__(self, quantized: Mapping[Tensor, Tensor] | None = None) -> None:
        """`quantized` has, for float constants, the smaller ones that they were made from."""
        self.program = Program()
        self.views: dict[Tensor, View] = {}
        # The float type of the operator that is being added.
        self.real = "fp32"
        # The INT64 tensors that are known to fit. Others can only be indices.
        self.narrow: set[Tensor] = set()
        # For each check of indices, a value that is not 0 if it failed, and the error's message.
        self.faults: list[tuple[Value, str]] = []
        self.quantized = dict(quantized or {})
        self._weights: dict[tuple, Constant] = {}

    def type_of(self, tensor: Tensor) -> str:
        return _INTEGERS.get(tensor.type, self.real)

    def read(self, tensor: Tensor, as_index: bool = False) -> View:
        if tensor not in self.views:
            self._add_constant(tensor)
        if tensor.type == "INT64" and not as_index and tensor not in self.narrow:
            raise Unsupported(NO_INT64)
        view = self.views[tensor]
        return replace(view, value=self.program.cast(view.value, self.type_of(tensor)))

    def write(self, tensor: Tensor, view: View) -> None:
        value = self.program.cast(view.value, self.type_of(tensor))
        self.views[tensor] = replace(view, value=value).reshaped(self.program, tensor.shape)
        self.narrow.add(tensor)

    def weights(self, tensor: Tensor, order: tuple[int, ...]) -> Constant:
        """Transposed by `order`. Those of 8 bits stay so."""
        if (key := (tensor, order, self.real)) not in self._weights:
            source = self.quantized.get(tensor, tensor)
            assert source.data is not None
            if source.dtype.itemsize > 1:
                data, grid = dequantize(source, source.data), {}
            else:
                data, grid = source.data, _grid(source, order)
            self._weights[key] = constant(data.transpose(order), self.real, **grid)
        return self._weights[key]

    def _add_constant(self, tensor: Tensor) -> None:
        if tensor.data is None:
            raise Unsupported(f"nothing writes the tensor {tensor.name!r}")
        source, data, type = self.quantized.get(tensor, tensor), tensor.data, self.type_of(tensor)
        if type not in FLOATS:
            value = constant(data if type == "bool" else held_to_int32(data), type)
            if (value.data == data).all():
                self.narrow.add(tensor)
        elif source.quantization and is_quantized(source) and not source.quantization.per_tensor:
            value = constant(dequantize(tensor, data), type)
        else:
            value = self.weights(tensor, tuple(range(data.ndim)))
        self.views[tensor] = View.plain(value, tensor.shape)


def held_to_int32(values: np.ndarray) -> np.ndarray:
    """An index that does not fit is still out of range, on the same side."""
    return np.clip(values, -MAX_INT - 1, MAX_INT).astype(np.int32)


def _grid(tensor: Tensor, order: tuple[int, ...]) -> dict[str, Any]:
    grid = tensor.quantization
    if grid is None or grid.per_tensor:
        scale, zero_point, axis = np.array(scale_of(tensor)), np.array(zero_of(tensor)), 0
    else:
        scale, zero_point, axis = grid.scales, grid.zero_points, order.index(grid.axis)
    if (zero_point.astype(tensor.dtype) != zero_point).any():
        raise Unsupported(f"a zero point is outside {tensor.type}")
    return dict(scale=scale, zero_point=zero_point.astype(tensor.dtype), axis=axis)
