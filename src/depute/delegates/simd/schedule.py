"""Turns a partition's primitives into a list of kernels, each on its own views."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from depute.delegates.simd import layout
from depute.delegates.simd.epilogue import Epilogue
from depute.delegates.simd.isa import Isa
from depute.delegates.simd.kernel import Kernel
from depute.delegates.simd.kernels.batch_matmul import batch_matmul
from depute.delegates.simd.kernels.border import border
from depute.delegates.simd.kernels.conv import conv
from depute.delegates.simd.kernels.depthwise import depthwise
from depute.delegates.simd.kernels.elementwise import elementwise
from depute.delegates.simd.kernels.indexed import gather, take_slice, update_slice
from depute.delegates.simd.kernels.pool import pool
from depute.delegates.simd.kernels.reduce import reduce
from depute.delegates.simd.kernels.resize import resize
from depute.delegates.simd.kernels.softmax import softmax
from depute.delegates.simd.layout import Format, Stored
from depute.delegates.simd.program import Faults, Stage
from depute.delegates.simd.view import View
from depute.delegates.simd.weights import Filters, PackedCache
from depute.lower import primitives as p
from depute.lower.expression import Const, Load, Result, loaded, stored_in, value_type
from depute.model import Tensor
from depute.ops.quantized import dequantize
from depute.ops.window import Region, Window, Windows

ALL = slice(None)


class Schedule:
    def __init__(
        self,
        primitives: Sequence[p.Primitive],
        arrays: Mapping[Tensor, np.ndarray],
        isa: Isa,
        cache: PackedCache,
    ) -> None:
        """`arrays` are the partition's inputs and outputs."""
        self.stages: list[Stage] = []
        self.faults = Faults()
        self._isa, self._cache = isa, cache
        self._formats = layout.choose_formats(primitives, isa)
        self._stored = {tensor: layout.external(tensor, array) for tensor, array in arrays.items()}
        for primitive in primitives:
            self._add(primitive)

    def _add(self, primitive: p.Primitive) -> None:
        match primitive:
            case p.Reshape():
                self._reshape(primitive)
            case p.Copy():
                self._copy(primitive)
            case p.Map():
                self._emit(elementwise, self._epilogue(primitive))
            case p.MatMul():
                self._matmul(primitive)
            case p.Conv():
                self._conv(primitive)
            case p.TransposedConv():
                self._transposed_conv(primitive)
            case p.Depthwise(windows=windows):
                image, filters = self._input_of(primitive), Filters.of(primitive, self._cache)
                self._emit(depthwise, image, windows, filters, self._epilogue(primitive))
            case p.Pool(input=x):
                self._emit(pool, self._view(x), primitive, self._epilogue(primitive))
            case p.Resize(input=x):
                self._emit(resize, self._view(x), primitive, self._epilogue(primitive))
            case p.Reduce(input=x, function=function, axes=axes):
                self._emit(reduce, self._view(x), function, axes, self._epilogue(primitive))
            case p.Softmax(input=x, beta=beta):
                self._emit(softmax, self._view(x), beta, self._epilogue(primitive))
            case p.BatchMatMul():
                a, b = self._view(primitive.input), self._view(primitive.other)
                self._emit(batch_matmul, a, b, self._epilogue(primitive))
            case p.Gather():
                table, indices = self._table(primitive.input), self._view(primitive.indices)
                fault = self.faults.add(primitive.complaint)
                self._emit(gather, table, indices, fault, self._epilogue(primitive))
            case p.Slice(input=x, start=start):
                views, fault = map(self._view, (x, start)), self.faults.add(primitive.complaint)
                self._emit(take_slice, *views, fault, self._epilogue(primitive))
            case p.UpdateSlice():
                self._update_slice(primitive)
            case p.Loop():
                self._loop(primitive)
            case _:
                raise NotImplementedError(type(primitive).__name__)

    def _emit(self, generate: Callable[..., None], *arguments: Any) -> None:
        generate(kernel := Kernel(self._isa), *arguments)
        self.stages.append(Stage([kernel]))

    # Tensors

    def _view(self, tensor: Tensor) -> View:
        if tensor.data is not None and tensor not in self._stored:
            self._stored[tensor] = layout.external(tensor, _values(tensor))
        return self._stored[tensor].view()

    def _table(self, tensor: Tensor) -> View:
        """A constant stays as the file has it, since it may be large and is read sparsely."""
        if tensor.data is None or not tensor.data.flags.c_contiguous:
            return self._view(tensor)
        return layout.external(tensor, tensor.data).view()

    def _new(self, tensor: Tensor, wanted: Format) -> Stored:
        stored = layout.internal(tensor, wanted, self._isa)
        if any(wanted.margins):
            self._emit(border, stored.padded, stored.view())
        return stored

    def _output(self, tensor: Tensor) -> View:
        if tensor not in self._stored:
            wanted = self._formats.get(tensor, layout.plain_format(tensor))
            self._stored[tensor] = self._new(tensor, wanted)
        return self._view(tensor)

    def _epilogue(self, primitive: p.Computed) -> Epilogue:
        output = self._output(primitive.output)
        operands = {t: self._operand(t, output, primitive) for t in loaded(primitive.epilogue)}
        return Epilogue(output, primitive.epilogue, operands)

    def _operand(self, tensor: Tensor, output: View, user: p.Computed) -> View:
        short_rows = len(output.shape) > 1 and output.shape[-1] < self._isa.lanes
        if isinstance(user, p.Map) and short_rows and tensor.data is not None and tensor.size < 16:
            # Constants for each of an image's three colours, repeated so that rows fill vectors.
            shape = np.broadcast_shapes(tensor.shape, output.shape[-2:])
            repeated = layout.external(tensor, np.broadcast_to(_values(tensor), shape).copy())
            return repeated.view().broadcast(output.shape)
        return self._view(tensor).broadcast(output.shape)

    def _input_of(self, layer: p.Weighted) -> View:
        """With the padding that the layer needs. It is copied if it is not stored that way."""
        tensor, need = layer.input, layout.needed_format(layer, self._isa)
        view, stored = self._view(tensor), self._stored[tensor]
        depth = 4 if isinstance(layer, p.Depthwise) else layer.weights.shape[-1]
        overreads = depth * need.dtype.itemsize % 4 and view.buffer.array is not None
        flat_enough = view.is_dense or not isinstance(layer, p.MatMul)
        if overreads or not flat_enough or not stored.format.serves(need):
            stored = self._new(tensor, need)
            self._move(tensor, view, stored.view())
        return stored.view(need.margins)

    # Moving data

    def _move(self, output: Tensor, source: View, target: View) -> None:
        """`output` gives the scale, if the target is quantized."""
        operands = {output: source.squeezed()}
        assert operands[output].shape == target.squeezed().shape
        self._emit(
            elementwise, Epilogue(target.squeezed(), stored_in(output, Load(output)), operands)
        )

    def _reshape(self, reshape: p.Reshape) -> None:
        source, output = self._view(reshape.input), reshape.output
        if not source.is_dense:
            dense = self._new(reshape.input, Format(source.dtype)).view()
            self._move(output, source, dense)
            source = dense
        source = source.reshaped(output.shape)
        if output in self._stored:
            self._move(output, source, self._view(output))
        else:
            self._stored[output] = Stored(source)

    def _copy(self, copy: p.Copy) -> None:
        target = self._output(copy.output)
        if copy.fill is not None:
            filler = stored_in(copy.output, Const(copy.fill, value_type(copy.output)))
            for region in _around(copy.pieces[0].put, target.shape):
                self._emit(elementwise, Epilogue(target[region], filler, {}))
        for piece in copy.pieces:
            source = self._view(piece.source)[piece.take]
            source = source if piece.order is None else source.transposed(piece.order)
            self._move(copy.output, source, target[piece.put])

    def _update_slice(self, layer: p.UpdateSlice) -> None:
        output, target = layer.output, self._output(layer.output)
        self._move(output, self._view(layer.input), target)
        axis, start = layer.checked_axis, self._view(layer.start)
        faults = {} if axis is None else {axis: self.faults.add(layer.complaint)}
        epilogue = Epilogue(target, stored_in(output, Result(value_type(output))), {})
        self._emit(update_slice, self._view(layer.update), start, faults, epilogue)

    def _loop(self, loop: p.Loop) -> None:
        for item, sequence in loop.items.items():
            self._stored[item] = Stored(self._view(sequence).sliding(0, loop.passes))
        for carry in loop.carries:
            self._stored[carry.history] = self._new(
                carry.history, layout.plain_format(carry.history)
            )
            history = self._view(carry.history)
            self._move(carry.history, self._view(carry.initial), history[(slice(1),)])
            self._stored[carry.before] = Stored(history.sliding(0, loop.passes))
            self._stored[carry.after] = Stored(history.sliding(1, loop.passes))
        self._formats |= layout.choose_formats(loop.body, self._isa)
        outside, self.stages = self.stages, []
        for primitive in loop.body:
            self._add(primitive)
        body = [kernel for stage in self.stages for kernel in stage.kernels]
        self.stages = [*outside, Stage(body, loop.passes)]

    # Layers that are all one kernel, on different views

    def _matmul(self, layer: p.MatMul) -> None:
        depth, filters = layer.weights.shape[1], Filters.of(layer, self._cache)
        rows = self._input_of(layer).reshaped((layer.input.size // depth, 1, 1, depth))
        self._emit(conv, rows, filters, self._epilogue(layer))

    def _conv(self, layer: p.Conv) -> None:
        image, filters = self._input_of(layer), Filters.of(layer, self._cache)
        epilogue, (channels, _, _, depth) = self._epilogue(layer), layer.weights.shape
        groups = image.shape[3] // depth
        for group in range(groups):
            inputs = slice(group * depth, (group + 1) * depth)
            outputs = slice(group * channels // groups, (group + 1) * channels // groups)
            patches = _patches(image[ALL, ALL, ALL, inputs], layer.windows)
            self._emit(conv, patches, filters[outputs], _part(epilogue, (ALL, ALL, ALL, outputs)))

    def _transposed_conv(self, layer: p.TransposedConv) -> None:
        """The outputs that are a stride apart meet the same taps, which makes a convolution."""
        image, filters = self._input_of(layer), Filters.of(layer, self._cache)
        top, _, left, _ = layout.needed_format(layer, self._isa).margins
        epilogue = self._epilogue(layer)
        _, height, width, _ = layer.output.shape
        by_row, by_column = (
            _phases(layer.windows[0], height, top),
            _phases(layer.windows[1], width, left),
        )
        for row, column in product(by_row, by_column):
            weights, windows = (
                filters.weights[:, row.taps, column.taps],
                (row.window, column.window),
            )
            if not weights.size:  # the stride skips these outputs, so they get only the bias
                weights = np.empty_like(filters.weights[:, :1, :1])
                weights[...] = filters.zero_points[:, None, None, None]
                windows = replace(row.window, taps=1), replace(column.window, taps=1)
            patches = _patches(image[ALL, row.inputs, column.inputs], windows)
            part = _part(epilogue, (ALL, row.outputs, column.outputs))
            self._emit(conv, patches, replace(filters, weights=weights), part)


def _values(constant: Tensor) -> np.ndarray:
    assert constant.data is not None
    dtype = np.float32 if value_type(constant) == "FLOAT32" else constant.dtype
    return np.asarray(dequantize(constant, constant.data), dtype, order="C")


def _part(epilogue: Epilogue, region: Region) -> Epilogue:
    return epilogue.each_view(lambda view: view[region])


def _patches(image: View, windows: Windows) -> View:
    """[batch, y, x, row, column, channel]: what each output pixel sees of a padded image."""
    (rows, columns), (batch, _, _, depth) = windows, image.shape
    by_batch, by_row, by_column, by_channel = image.strides
    return image.restrided(
        [batch, rows.outputs, columns.outputs, rows.taps, columns.taps, depth],
        [
            *(by_batch, by_row * rows.stride, by_column * columns.stride),
            *(by_row * rows.dilation, by_column * columns.dilation, by_channel),
        ],
    )


class _Phase(NamedTuple):
    inputs: slice
    taps: slice
    outputs: slice
    window: Window


def _phases(window: Window, size: int, margin: int) -> Iterator[_Phase]:
    stride = window.stride
    for first in range(min(stride, size)):
        newest, first_tap = divmod(first + window.before, stride)
        count = len(range(first_tap, window.taps, stride))
        yield _Phase(
            inputs=slice(margin + newest - max(count - 1, 0), None),
            taps=slice(first_tap + (count - 1) * stride, None, -stride) if count else slice(0),
            outputs=slice(first, None, stride),
            window=Window(count, 1, 1, 0, outputs=len(range(first, size, stride))),
        )


def _around(inside: Region, shape: Sequence[int]) -> Iterator[Region]:
    """Regions that together cover all but `inside`."""
    for axis, (part, size) in enumerate(zip(inside, shape, strict=True)):
        for start, stop in ((0, part.start), (part.stop, size)):
            if start < stop:
                yield (*inside[:axis], slice(start, stop))
