"""The state of scheduling: the view assigned to each tensor, and the dispatches so far."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from depute.delegates.gpu.epilogue import Epilogue
from depute.delegates.gpu.kernels.elementwise import elementwise, pack
from depute.delegates.gpu.kernels.indexed import update_slice
from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import FLOAT16, FLOAT32, INT32, Buffer, External, Flags, View
from depute.lower.expression import Expr, Load, loaded, stored_in, value_type
from depute.lower.primitives import Computed, UpdateSlice
from depute.lower.workspace import BaseWorkspace, Fault
from depute.model import Tensor
from depute.ops.helpers.checks import QUANTIZED
from depute.ops.helpers.quantized import scale_of, zero_of
from depute.runtime.delegate import Partition


class Style(NamedTuple):
    allows_halves: bool
    is_compact: bool


class Dispatch(NamedTuple):
    shader: Shader
    # Which pass of a loop it belongs to.
    number: int = 0


class Workspace(BaseWorkspace[View]):
    """Inner tensors are dense. A quantized one holds its steps from zero, as floats."""

    stored: dict[Tensor, View]

    def __init__(self, partition: Partition, style: Style, halves: Collection[Tensor]) -> None:
        super().__init__(Flags(4))
        (self.allows_halves, self._is_compact), self._halves = style, halves
        self.dispatches: list[Dispatch] = []
        ends = (*partition.inputs, *partition.outputs)
        self.externals = [External(tensor.nbytes) for tensor in ends]
        self.stored = {
            t: _as_it_is(t, View.dense(buffer, t.dtype, t.shape))
            for t, buffer in zip(ends, self.externals, strict=True)
            if t.size  # or else nothing reads it
        }
        self._to_pack = {
            t: self.stored.pop(t) for t in partition.outputs if t.dtype not in (FLOAT32, INT32)
        }

    def emit(self, generate: Callable[..., None], *arguments: Any) -> None:
        generate(shader := Shader(self._is_compact), *arguments)
        self.dispatches.append(Dispatch(shader))

    def move(self, output: Tensor, source: View, target: View) -> None:
        source, target = source.squeezed(), target.squeezed()
        assert source.shape == target.shape
        self.emit(elementwise, Epilogue(target, stored_in(output, Load(output)), {output: source}))

    def fill(self, target: View, value: Expr) -> None:
        self.emit(elementwise, Epilogue(target, value))

    def write_slice(
        self, layer: UpdateSlice, faults: dict[int, Fault], target: View, value: Expr
    ) -> None:
        update, start = self.view(layer.update), self.view(layer.start)
        self.emit(update_slice, update, start, faults, Epilogue(target, value))

    def pack_outputs(self) -> None:
        for tensor, target in self._to_pack.items():
            self.emit(pack, self.dense(tensor), target)

    # Tensors

    def view(self, tensor: Tensor) -> View:
        if tensor.data is not None and tensor not in self.stored:
            self.stored[tensor] = _as_it_is(tensor, View.of(tensor.data))
        return self.stored[tensor]

    def dense(self, tensor: Tensor, own_type: bool = False) -> View:
        """A copy, unless it is stored so. With `own_type` it also fills a buffer by itself."""
        view = self.view(tensor)
        is_alone = view.dtype == tensor.dtype and not view.start
        if view.is_dense and (is_alone or not own_type):
            return view
        copy = self.new(tensor, tensor.dtype if own_type else None)
        self.move(tensor, view, copy)
        return copy

    def new(self, tensor: Tensor, dtype: np.dtype | None = None) -> View:
        if dtype is None:
            is_real = value_type(tensor) == "FLOAT32"
            dtype = FLOAT16 if tensor in self._halves else FLOAT32 if is_real else INT32
        view = View.dense(Buffer(tensor.size * dtype.itemsize), dtype, tensor.shape)
        return replace(view, scale=scale_of(tensor)) if tensor.type in QUANTIZED else view

    def allocate(self, tensor: Tensor) -> None:
        self.stored[tensor] = self.new(tensor)

    def alias(self, tensor: Tensor, view: View) -> None:
        self.stored[tensor] = view

    def epilogue(self, primitive: Computed) -> Epilogue:
        output = self.output(primitive.output)
        operands = {t: self.view(t).broadcast(output.shape) for t in loaded(primitive.epilogue)}
        return Epilogue(output, primitive.epilogue, operands)


def _as_it_is(tensor: Tensor, view: View) -> View:
    if tensor.type not in QUANTIZED:
        return view
    return replace(view, scale=scale_of(tensor), zero=zero_of(tensor))
