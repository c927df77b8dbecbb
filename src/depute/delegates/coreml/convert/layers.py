"""What each layer computes before its epilogue. Those on images work in NCHW."""

from typing import Any

import numpy as np

from depute.delegates.coreml.convert.layout import NCHW, View
from depute.delegates.coreml.convert.scope import Scope
from depute.delegates.coreml.program import MAX_INT, Value, constant
from depute.lower import Unsupported
from depute.lower import primitives as p
from depute.lower.expression import Result, walk
from depute.model import Shape
from depute.ops.helpers.quantized import scale_of
from depute.ops.helpers.window import Windows


def matmul(scope: Scope, layer: p.MatMul) -> View:
    if any(isinstance(n, Result) and n.type != "FLOAT32" for n in walk(layer.epilogue)):
        raise Unsupported("Core ML has no layers with exact integer sums")
    program, (channels, depth) = scope.program, layer.weights.shape
    rows = layer.input.size // depth
    x = scope.read(layer.input).reshaped(program, (rows, depth)).laid(program, (0, 1))
    weight = scope.weights(layer.weights, (0, 1))
    value = program.on("linear", x, (rows, channels), weight=weight, **_bias(scope, layer))
    return View.plain(value, value.shape)


def batch_matmul(scope: Scope, layer: p.BatchMatMul) -> View:
    program, shape = scope.program, layer.output.shape
    x, y = (scope.read(t).laid(program, range(len(t.shape))) for t in (layer.input, layer.other))
    x, y = (program.reshape(v, (1,) * (len(shape) - len(v.shape)) + v.shape) for v in (x, y))
    return View.plain(program.on("matmul", x, shape, y=y), shape)


def conv(scope: Scope, layer: p.Conv | p.Depthwise) -> View:
    x, windows = _image(scope, layer), layer.windows
    weight = scope.weights(layer.weights, NCHW if isinstance(layer, p.Conv) else (3, 0, 1, 2))
    pad = tuple(
        n for w, size in zip(windows, x.shape[2:], strict=True) for n in (w.before, w.after(size))
    )
    value = scope.program.on(
        "conv",
        x,
        _stored_shape(layer),
        weight=weight,
        strides=_strides(windows),
        dilations=tuple(w.dilation if w.taps > 1 else 1 for w in windows),
        groups=x.shape[1] // weight.shape[1],
        **_padding(pad),
        **_bias(scope, layer),
    )
    return View(value, layer.output.shape, NCHW)


def transposed_conv(scope: Scope, layer: p.TransposedConv) -> View:
    """Core ML can crop what the taps reach. What lies beyond them is padded on."""
    program, x, wanted = scope.program, _image(scope, layer), _stored_shape(layer)
    shape, crop, beyond = [*wanted[:2]], list[int](), list[int]()
    for w, inputs, size in zip(layer.windows, x.shape[2:], wanted[2:], strict=True):
        reach = (inputs - 1) * w.stride + w.taps - w.before
        if reach < 1:
            raise Unsupported("its padding is larger than all that its taps reach")
        shape.append(min(reach, size))
        crop += w.before, max(reach - size, 0)
        beyond += 0, max(size - reach, 0)
    bias = _bias(scope, layer)
    value = program.on(
        "conv_transpose",
        x,
        shape,
        weight=scope.weights(layer.weights, (3, 0, 1, 2)),
        strides=_strides(layer.windows),
        output_shape=tuple(shape),
        **_padding(tuple(crop)),
        **({} if any(beyond) else bias),
    )
    if any(beyond):
        zero = constant(0, x.type)
        value = program.on("pad", value, wanted, pad=tuple(beyond), constant_val=zero)
        if bias:
            value = program.binary("add", value, program.reshape(bias["bias"], (1, shape[1], 1, 1)))
    return View(value, layer.output.shape, NCHW)


def pool(scope: Scope, layer: p.Pool) -> View:
    x, shape, windows = _image(scope, layer), _stored_shape(layer), layer.windows
    pairs, strides = [*zip(windows, x.shape[2:], strict=True)], _strides(windows)
    if all(w.outputs == 1 and w.taps - w.before >= size for w, size in pairs):
        value = scope.program.on(f"reduce_{layer.function}", x, shape, axes=(2, 3), keep_dims=True)
    else:
        is_padded = any(w.before or w.after(size) for w, size in pairs)
        value = scope.program.on(
            "max_pool" if layer.function == "max" else "avg_pool",
            x,
            shape,
            kernel_sizes=tuple(w.taps for w in windows),
            strides=strides,
            pad_type="same" if is_padded else "valid",
            **({} if layer.function == "max" else dict(exclude_padding_from_average=True)),
        )
    return View(value, layer.output.shape, NCHW)


def reduce(scope: Scope, layer: p.Reduce) -> View:
    program, view = scope.program, scope.read(layer.input)
    shape = tuple(1 if axis in layer.axes else size for axis, size in enumerate(view.shape))
    if shape == view.shape:
        return view
    x = view.laid(program)
    if not x.varies():  # coremltools would fold it, which fails with recent NumPy
        raise Unsupported("it reduces a constant")
    value = program.on(
        "reduce_prod" if layer.function == "product" else f"reduce_{layer.function}",
        program.cast(x, "int32") if x.type == "bool" else x,
        [shape[axis] for axis in view.order],
        axes=tuple(sorted(map(view.order.index, layer.axes))),
        keep_dims=True,
    )
    return View(value, shape, view.order)


def softmax(scope: Scope, layer: p.Softmax) -> View:
    program, view = scope.program, scope.read(layer.input)
    x, axis = view.laid(program), view.order.index(len(view.shape) - 1)
    if layer.beta != 1:
        x = program.binary("mul", x, constant([layer.beta], x.type))
    return View(program.on("softmax", x, axis=axis), view.shape, view.order)


def _image(scope: Scope, layer: p.Layer) -> Value:
    return scope.read(layer.input).laid(scope.program, NCHW)


def _stored_shape(layer: p.Layer) -> Shape:
    return tuple(layer.output.shape[axis] for axis in NCHW)


def _strides(windows: Windows) -> Shape:
    if any(w.span + w.stride * w.outputs > MAX_INT for w in windows):
        raise Unsupported(f"its windows reach over {MAX_INT:,} pixels")
    return tuple(w.stride for w in windows)


def _padding(pad: Shape) -> dict[str, Any]:
    return dict(pad_type="custom", pad=pad) if any(pad) else dict(pad_type="valid")


def real_bias(layer: p.Weighted) -> np.ndarray | None:
    if layer.bias is None or layer.bias.data is None:
        return None
    values, grid = layer.bias.data.ravel(), layer.weights.quantization
    if values.dtype.kind == "f":
        return values
    return values * (scale_of(layer.input) * (grid.scales.astype(np.float64) if grid else 1))


def _bias(scope: Scope, layer: p.Weighted) -> dict[str, Value]:
    values = real_bias(layer)
    return {} if values is None else dict(bias=constant(values, scope.real))
