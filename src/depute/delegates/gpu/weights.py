"""A layer's parameters, laid out so that neighbouring threads read neighbouring vectors."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from depute.delegates.gpu.index import Int, quads
from depute.delegates.gpu.shader import Place, Shader
from depute.delegates.gpu.view import FLOAT16, FLOAT32, Constant, View
from depute.lower.builder import constant_values
from depute.lower.primitives import BlockMatMul, Depthwise, Weighted
from depute.model import Shape, Tensor
from depute.ops.helpers.quantized import scale_of
from depute.ops.helpers.window import Region

_LARGEST_HALF = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Filters:
    """Channels come last, filled up with zeros to whole vectors. Integers have their zero at 0."""

    weights: View
    # [group, bias or scale, channel]. The result is (sum + bias) * scale.
    endings: View

    @classmethod
    def of(
        cls, layer: Weighted, allows_halves: bool, groups: int = 1, taps: Region = ()
    ) -> "Filters":
        """`taps` picks some of a filter's rows and columns. With none, the weights are 0."""
        source, grid = layer.weights.data, layer.weights.quantization
        assert source is not None
        is_depthwise = isinstance(layer, Depthwise)
        channels = source.shape[-1 if is_depthwise else 0]
        bias = layer.bias.data.ravel() if layer.bias and layer.bias.data is not None else 0
        if source.dtype == FLOAT32:
            allows_halves &= layer.output.type != "INT16"  # which is finer than float16
            fits = allows_halves and max(source.max(), -source.min()) <= _LARGEST_HALF
            dtype, zero_points, scales = FLOAT16 if fits else FLOAT32, None, np.float32(1)
        else:
            assert grid
            zero_points = np.broadcast_to(grid.zero_points.astype(np.int16), channels)
            is_centred = (zero_points == 128 * (source.dtype.kind == "u")).all()
            dtype = np.dtype(np.int8 if is_centred else np.int16)
            scales = np.float32(scale_of(layer.input)) * grid.scales

        def ordered(values: np.ndarray) -> np.ndarray:
            if is_depthwise:
                return values
            values = values[:, None, None] if values.ndim == 2 else values[(slice(None), *taps)]
            return np.moveaxis(values.reshape(groups, channels // groups, *values.shape[1:]), 1, -1)

        *outer, depth, width = (max(size, 1) for size in ordered(source).shape)
        depth += -depth % 4 if depth > 4 and not is_depthwise else 0
        shape = (*outer, depth, quads(width) * 4)

        def arrange(values: np.ndarray) -> np.ndarray:
            values = ordered(values)
            if zero_points is not None:
                values = values - zero_points.reshape(groups, *[1] * (values.ndim - 2), -1)
            return _filled_up(values, shape, dtype)

        form = shape, dtype, is_depthwise, repr(taps), zero_points is None or zero_points.tobytes()
        pairs = np.empty((2, channels), np.float32)
        pairs[0], pairs[1] = bias, scales
        by_group = pairs.reshape(2, groups, -1).swapaxes(0, 1)
        endings = _filled_up(by_group, (groups, 2, shape[-1]), FLOAT32)
        buffer = Constant(math.prod(shape) * dtype.itemsize, source, form, arrange)
        return cls(View.dense(buffer, dtype, shape), View.of(endings))

    @property
    def shape(self) -> Shape:
        return self.weights.shape

    def read(self, s: Shader, tap: Place, step: Int, quad: Int, in_halves: bool) -> list[str]:
        """A vector of channels for each of the four inputs of a step along the depth."""
        lanes = range(min(self.shape[-2], 4))
        return [s.read(self.weights, (*tap, step * 4 + i, quad), in_halves) for i in lanes]

    def multiplies_halves(self, image: View) -> bool:
        """A few products are then added in 16 bits, and those sums in 32."""
        return self.weights.dtype == image.dtype == FLOAT16

    def finish(self, s: Shader, group: Int, quad: Int) -> Callable[[str], str]:
        """What turns a sum of these channels into its real value."""
        bias = s.read(self.endings, (group, 0, quad))
        if self.weights.dtype.kind == "f":
            return lambda total: s.let(f"{total} + {bias}")
        scale = s.read(self.endings, (group, 1, quad))
        return lambda total: s.let(f"({total} + {bias}) * {scale}")


@dataclass(frozen=True)
class BlockFilters:
    """A matrix's block-quantized weights, with the interface of `Filters`. Shaders scale them."""

    shape: Shape
    # [depth, channel] in bytes. With 4 bits, neighbours a and b along the depth are a + 8 + 16 * b.
    steps: View
    # [block, channel]
    scales: View

    @classmethod
    def of(cls, layer: BlockMatMul) -> "BlockFilters":
        (channels, depth), per_byte = layer.weights.shape, 8 // layer.bits
        width = quads(channels) * 4

        def transposed(tensor: Tensor, per_element: int, dtype: np.dtype) -> View:
            shape = tensor.shape[1] // per_element, width

            def arrange(values: np.ndarray) -> np.ndarray:
                values = values if per_element == 1 else values[:, ::2] + 8 + 16 * values[:, 1::2]
                return _filled_up(values.T, shape, dtype)

            size, form = math.prod(shape) * dtype.itemsize, ("blocks", shape)
            return View.dense(Constant(size, constant_values(tensor), form, arrange), dtype, shape)

        steps = transposed(layer.weights, per_byte, np.dtype(np.int8))
        return cls((1, 1, 1, depth, width), steps, transposed(layer.scales, 1, FLOAT32))

    def read(self, s: Shader, tap: Place, step: Int, quad: Int, in_halves: bool) -> list[str]:
        depth = self.shape[-2]
        block = divmod(step, depth // 4 // self.scales.shape[0])[0]
        scale, count = s.read(self.scales, (block, quad)), 4 * self.steps.shape[0] // depth
        steps = [s.read(self.steps, (step * count + i, quad)) for i in range(count)]
        if count == 2:
            pairs = [(byte, s.let(f"floor({byte} * 0.0625)")) for byte in steps]
            steps = [each for byte, b in pairs for each in (f"({byte} - 16 * {b} - 8)", b)]
        return [s.let(f"{each} * {scale}") for each in steps]

    def multiplies_halves(self, image: View) -> bool:
        return False

    def finish(self, s: Shader, group: Int, quad: Int) -> Callable[[str], str]:
        return s.let


def _filled_up(values: np.ndarray, shape: Shape, dtype: np.dtype) -> np.ndarray:
    whole = np.zeros(shape, dtype)
    whole[tuple(map(slice, values.shape))] = values
    return whole
