"""Primitives that combine neighbours. They take steps or floats in 32 bits, and give real ones."""

import math
from collections.abc import Sequence
from dataclasses import replace

import mlx.core as mx
import numpy as np

from depute.delegates.metal.arithmetic import each, number, plus, times, uploaded
from depute.lower import primitives as p
from depute.model import Tensor
from depute.ops.helpers.checks import QUANTIZED
from depute.ops.helpers.quantized import scale_of, zero_of
from depute.ops.helpers.window import Window

# MLX's CPU back end adds terms one after another, which in a longer run loses too many bits.
_RUN = 512
_FUNCTIONS = {"product": mx.prod, "max": mx.max, "min": mx.min}


def reduce(layer: p.Reduce, x: mx.array) -> mx.array:
    if layer.function in _FUNCTIONS:
        result = _FUNCTIONS[layer.function](x, layer.axes) if layer.axes else x
    else:
        result = _total(x, layer.axes)
    if layer.function == "mean":
        result = each(mx.divide, result, x.size // result.size)
    return times(result, scale_of(layer.input)).reshape(layer.output.shape)


def softmax(layer: p.Softmax, x: mx.array) -> mx.array:
    factor = layer.beta * scale_of(layer.input)
    if factor == 1 and x.shape[-1] <= _RUN:
        return mx.softmax(x, -1)
    peak = (mx.max if factor >= 0 else mx.min)(x, -1, keepdims=True)
    powers = each(mx.exp, times(each(mx.subtract, x, peak), factor))
    return each(mx.divide, powers, _total(powers, [x.ndim - 1])[..., None])


def pool(layer: p.Pool, x: mx.array) -> mx.array:
    """First down the rows, and then along them."""
    is_max, counts = layer.function == "max", []
    for axis, whole in enumerate(layer.windows, 1):
        size = x.shape[axis]
        window = trimmed(whole, size)
        taps = _windows(x, axis, window, -math.inf if is_max else 0)
        x = mx.max(taps, axis + 1) if is_max else _total(taps, [axis + 1])
        starts = np.arange(window.outputs) * window.stride - window.before
        counts.append(np.minimum(starts + window.taps, size) - np.maximum(starts, 0))
    if is_max:
        return times(x, scale_of(layer.input))
    divisors = uploaded(np.outer(*counts)[..., None].astype(np.float32))
    return _real_average(layer.input, each(mx.divide, x, divisors))


def resize(layer: p.Resize, x: mx.array) -> mx.array:
    for axis, (lower, upper, fraction) in ((2, layer.columns), (1, layer.rows)):
        first, second = (mx.take(x, uploaded(at.astype(np.int32)), axis) for at in (lower, upper))
        x, share = first, fraction.reshape(-1, *[1] * (3 - axis))
        if fraction.any():
            first = each(mx.multiply, first, uploaded(1 - share))
            x = each(mx.add, first, each(mx.multiply, second, uploaded(share)))
    return _real_average(layer.input, x)


def trimmed(window: Window, size: int) -> Window:
    """A pool's window, without the taps that only ever meet padding."""
    before = min(window.before, (window.outputs - 1) * window.stride)
    return replace(window, before=before, taps=min(window.taps - window.before, size) + before)


def _windows(x: mx.array, axis: int, window: Window, fill: float) -> mx.array:
    """A view in which the axis has become two: the outputs, and each one's taps."""
    edges = [(0, 0)] * x.ndim
    edges[axis] = window.before, window.after(x.shape[axis])
    if any(edges[axis]):
        x = mx.pad(x, edges, constant_values=number(fill, x.dtype))
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    shape = outer, window.outputs, window.taps, inner
    view = mx.as_strided(x, shape, (x.size // outer, window.stride * inner, inner, 1))
    return view.reshape(*x.shape[:axis], *shape[1:3], *x.shape[axis + 1 :])


def _total(x: mx.array, axes: Sequence[int]) -> mx.array:
    if math.prod(x.shape[axis] for axis in axes) <= _RUN:
        return mx.sum(x, axes) if axes else x
    for axis in sorted(axes, reverse=True):
        x = mx.moveaxis(x, axis, -1)
        while (size := x.shape[-1]) > _RUN:
            edges = [(0, 0)] * (x.ndim - 1) + [(0, -size % _RUN)]
            x = mx.pad(x, edges, constant_values=number(0, x.dtype))
            x = mx.sum(x.reshape(*x.shape[:-1], -1, _RUN), -1)
        x = mx.sum(x, -1)
    return x


def _real_average(tensor: Tensor, average: mx.array) -> mx.array:
    """An average of a quantized tensor's integers has ties go away from 0, as in LiteRT."""
    if tensor.type not in QUANTIZED:
        return average
    stored = each(mx.round, times(plus(average, zero_of(tensor)), 1 + 2**-21))
    return times(plus(stored, -zero_of(tensor)), scale_of(tensor))
