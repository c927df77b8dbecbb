"""Weights in the order that a kernel reads them."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

import numpy as np

from depute.delegates.simd.ir import Int, Vec
from depute.delegates.simd.isa import Isa
from depute.delegates.simd.kernel import Kernel
from depute.delegates.simd.real import Real
from depute.delegates.simd.view import Buffer, View
from depute.lower.expression import Result, walk
from depute.lower.primitives import Depthwise, Weighted
from depute.runtime import arena

FLOAT32, INT16, UINT8, INT8 = map(np.dtype, (np.float32, np.int16, np.uint8, np.int8))


def activation_type(layer: Weighted, isa: Isa) -> np.dtype:
    """How the layer's `dot` wants its input. Weights with a zero point may not fit a byte."""
    if layer.input.type == "FLOAT32":
        return FLOAT32
    if layer.input.type == "INT16":
        return INT16
    weights = layer.weights
    assert weights.quantization
    centre = 128 if weights.type == "UINT8" else 0
    return UINT8 if isa.dots_bytes and (weights.quantization.zero_points == centre).all() else INT16


@dataclass(frozen=True, eq=False)
class Packed(Buffer):
    # Held so that its address, which is the key to this buffer, is not given to another array.
    source: np.ndarray | None = None


PackedCache = WeakValueDictionary[Hashable, Packed]


@dataclass(frozen=True, eq=False)
class Filters:
    """A layer's parameters. Each array has an entry for each output channel."""

    weights: np.ndarray
    zero_points: np.ndarray
    scales: np.ndarray | None
    bias: np.ndarray
    cache: PackedCache

    @classmethod
    def of(cls, layer: Weighted, cache: PackedCache) -> "Filters":
        weights, quantization = layer.weights.data, layer.weights.quantization
        assert weights is not None
        if isinstance(layer, Depthwise):
            weights = weights[0].transpose(2, 1, 0)  # a column's taps end up side by side
        count, is_float = len(weights), weights.dtype == FLOAT32
        given = layer.bias.data if layer.bias else None
        bias = (
            np.zeros(count, FLOAT32 if is_float else np.int32) if given is None else given.ravel()
        )
        if is_float or not quantization:
            return cls(weights, np.zeros(count, np.int16), None, bias, cache)
        zero_points = np.broadcast_to(quantization.zero_points.astype(np.int16), count)
        as_integers = any(isinstance(n, Result) and n.type == "INT32" for n in walk(layer.epilogue))
        scales = None if as_integers else np.broadcast_to(quantization.scales, count)
        return cls(weights, zero_points, scales, bias, cache)

    def __getitem__(self, channels: slice) -> "Filters":
        return replace(
            self,
            weights=self.weights[channels],
            zero_points=self.zero_points[channels],
            scales=None if self.scales is None else self.scales[channels],
            bias=self.bias[channels],
        )

    def panels(self, source: View, run: int, width: int, lanes: int) -> View:
        """[panel, step, channel], in 32-bit words. Panels start where `Kernel.tiles` do.

        A word holds the weights that one `dot` multiplies in a lane. Each `run` of a filter's
        weights starts a new word, and the room that is left holds zeros.
        """
        dtype = INT8 if source.dtype == UINT8 else source.dtype
        per_word, count = 4 // dtype.itemsize, len(self.weights)
        steps = self.weights[0].size // run * -(-run // per_word)
        shape = (-(-count // width), steps, -(-width // lanes) * lanes)
        w = self.weights
        key = (w.ctypes.data, w.shape, w.strides, w.dtype, self.zero_points.tobytes())
        layout = (dtype, run, width, lanes)
        if (packed := self.cache.get((key, layout))) is None:
            runs = np.zeros((count, w[0].size // run, run + -run % per_word), dtype)
            runs[:, :, :run] = self._centred().reshape(count, -1, run)
            words = runs.reshape(count, -1).view(np.int32)
            panels = arena.aligned(int(np.prod(shape)) * 4).view(np.int32).reshape(shape)
            for number, panel in enumerate(panels):
                start = min(number * width, count - width)
                panel[:, :width] = words[start : start + width].T
            packed = self.cache[key, layout] = Packed(panels.nbytes, panels, w)
        return View(packed, np.dtype(np.int32), shape, (steps * shape[2], shape[2], 1))

    def starting_sums(self, source: View) -> np.ndarray:
        """The bias, less what the input's stored zero will add."""
        if not source.zero:
            return self.bias
        sums = self._centred().sum(1, dtype=np.int64)
        return (self.bias - source.zero * sums).astype(np.int32)

    def result(self, source: View, total: Vec) -> Real:
        if self.scales is None:
            return Real(total)
        return Real(total.to_float(), np.float32(source.scale) * self.scales, bound=2**31)

    def _centred(self) -> np.ndarray:
        rows = self.weights.reshape(len(self.weights), -1)
        return rows - self.zero_points[:, None] if self.zero_points.any() else rows


def read_weights(k: Kernel, panels: View, at: tuple[Int, Int, int], element: str) -> Vec:
    return k.load(k.locate(panels, at), "i32", k.lanes).bitcast(element)
