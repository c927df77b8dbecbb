"""How a partition stores its own tensors: the way that the convolutions which read them like."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depute.delegates.simd.isa import Isa
from depute.delegates.simd.view import Buffer, View, dense_strides
from depute.delegates.simd.weights import UINT8, activation_type
from depute.lower.primitives import Conv, Depthwise, Primitive, Reshape, TransposedConv, Weighted
from depute.model import Tensor
from depute.ops.quantized import scale_of, zero_of
from depute.ops.window import Window

# The padding above, below, left and right of an image.
Margins = tuple[int, int, int, int]
NO_MARGINS: Margins = (0, 0, 0, 0)


@dataclass(frozen=True)
class Format:
    dtype: np.dtype
    margins: Margins = NO_MARGINS

    def serves(self, need: "Format") -> bool:
        pairs = zip(self.margins, need.margins, strict=True)
        return self.dtype == need.dtype and all(has >= wants for has, wants in pairs)


@dataclass(frozen=True)
class Stored:
    """A tensor in memory: a dense view that includes the margins, which hold real zero."""

    padded: View
    margins: Margins = NO_MARGINS

    @property
    def format(self) -> Format:
        return Format(self.padded.dtype, self.margins)

    def view(self, margins: Margins = NO_MARGINS) -> View:
        """The tensor, with this much of its margins."""
        if self.margins == margins:
            return self.padded
        top, bottom, left, right = (a - b for a, b in zip(self.margins, margins, strict=True))
        _, height, width, _ = self.padded.shape
        return self.padded[slice(None), slice(top, height - bottom), slice(left, width - right)]


def external(tensor: Tensor, array: np.ndarray) -> Stored:
    shape, buffer = array.shape, Buffer.of(array)
    if array.dtype != tensor.dtype:  # a constant, as its real values
        return Stored(View(buffer, array.dtype, shape, dense_strides(shape)))
    scale, zero = scale_of(tensor), zero_of(tensor)
    return Stored(View(buffer, array.dtype, shape, dense_strides(shape), 0, scale, zero))


def internal(tensor: Tensor, wanted: Format, isa: Isa) -> Stored:
    """Bytes are unsigned, as the dot instruction wants. 16-bit integers have their zero at 0."""
    shape, dtype = padded_shape(tensor, wanted.margins), wanted.dtype
    zero = zero_of(tensor) - int(np.iinfo(tensor.dtype).min) if dtype == UINT8 else 0
    # Borders are filled in whole vectors, and a convolution reads whole 32-bit words.
    slack = isa.lanes * 4 if any(wanted.margins) else max(4 - dtype.itemsize, 0)
    buffer = Buffer(math.prod(shape) * dtype.itemsize + slack)
    view = View(buffer, dtype, shape, dense_strides(shape), 0, scale_of(tensor), zero)
    return Stored(view, wanted.margins)


def padded_shape(tensor: Tensor, margins: Margins) -> tuple[int, ...]:
    if not any(margins):
        return tensor.shape
    (batch, height, width, channels), (top, bottom, left, right) = tensor.shape, margins
    return batch, top + height + bottom, left + width + right, channels


def plain_format(tensor: Tensor) -> Format:
    return Format(UINT8 if tensor.type == "INT8" else tensor.dtype)


def needed_format(layer: Weighted, isa: Isa) -> Format:
    dtype = activation_type(layer, isa)
    if not isinstance(layer, Conv | Depthwise | TransposedConv):
        return Format(dtype)
    reach = _transposed_margins if isinstance(layer, TransposedConv) else _margins
    (top, bottom), (left, right) = map(
        reach, layer.windows, layer.input.shape[1:3], layer.output.shape[1:3]
    )
    return Format(dtype, (top, bottom, left, right))


def _margins(window: Window, size: int, _: int) -> tuple[int, int]:
    return window.before, window.after(size)


def _transposed_margins(window: Window, size: int, output_size: int) -> tuple[int, int]:
    """Output `o` gathers, by tap `t`, the input (o + before - t) / stride."""
    lowest = -((window.taps - 1 - window.before) // window.stride)
    highest = (output_size - 1 + window.before) // window.stride
    return max(-lowest, 0), max(highest - (size - 1), 0)


def choose_formats(primitives: Sequence[Primitive], isa: Isa) -> dict[Tensor, Format]:
    """A format for each tensor that some layer has a wish for. Others make their own copy."""
    formats: dict[Tensor, Format] = {}
    for primitive in reversed(primitives):
        if isinstance(primitive, Weighted):
            tensor, need = primitive.input, needed_format(primitive, isa)
        elif isinstance(primitive, Reshape) and primitive.output in formats:
            tensor, need = primitive.input, Format(formats[primitive.output].dtype)
        else:
            continue
        known = formats.get(tensor, need)
        top, bottom, left, right = map(max, known.margins, need.margins)
        formats[tensor] = Format(need.dtype, (top, bottom, left, right))
    return formats
