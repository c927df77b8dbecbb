"""The custom operators of TensorFlow's speech examples."""

import numpy as np
from numpy import fft  # now, while a fork waits, and not in the first run

from depute.errors import InvokeError
from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import (
    custom_option,
    require,
    require_rank,
    require_scalar,
    require_type,
)
from depute.ops.registry import operator

MAX_FILTERS = 4096


def _framing(node: Node) -> tuple[int, int, int]:
    """(window, stride, length of the transform)"""
    window, stride = (int(custom_option(node, name)) for name in ("window_size", "stride"))
    require(window >= 2 and stride >= 1, "its window or its stride is too small")
    return window, stride, 1 << (window - 1).bit_length()


def _spectrogram_shape(node: Node, x: Tensor) -> Shape:
    require_rank(x, 2)
    require_type(x, "FLOAT32")
    require_type(node.outputs[0], "FLOAT32")
    window, stride, length = _framing(node)
    return x.shape[1], max((x.shape[0] - window) // stride + 1, 0), length // 2 + 1


@operator("CUSTOM:AudioSpectrogram", shape=_spectrogram_shape)
def spectrogram(node: Node, x: np.ndarray) -> np.ndarray:
    window, stride, length = _framing(node)
    frames = np.lib.stride_tricks.sliding_window_view(x.T, window, 1)[:, ::stride]
    magnitudes = np.abs(fft.rfft(frames * np.hanning(window + 1)[:-1], length))
    return magnitudes**2 if node.options.get("magnitude_squared") else magnitudes


def _mfcc_options(node: Node) -> tuple[int, ...]:
    names = "lower_frequency_limit upper_frequency_limit filterbank_channel_count"
    return tuple(
        int(custom_option(node, name)) for name in [*names.split(), "dct_coefficient_count"]
    )


def _mfcc_shape(node: Node, x: Tensor, rate: Tensor) -> Shape:
    require_rank(x, 3)
    require_type(x, "FLOAT32")
    require_type(node.outputs[0], "FLOAT32")
    require_scalar(rate, "INT32")
    low, high, filters, coefficients = _mfcc_options(node)
    fits = 0 <= low < high and 0 < coefficients <= filters <= MAX_FILTERS and x.shape[2] > 1
    require(fits, "its frequencies or its numbers of channels are out of range")
    return (*x.shape[:2], coefficients)


@operator("CUSTOM:Mfcc", shape=_mfcc_shape)
def mfcc(node: Node, x: np.ndarray, rate: np.ndarray) -> np.ndarray:
    low, high, filters, coefficients = _mfcc_options(node)
    if high > rate.item() / 2:
        raise InvokeError(f"{high} Hz is over half the sample rate, {rate.item()} Hz")
    hertz = rate.item() / 2 / (x.shape[2] - 1)
    bins = np.arange(int(1.5 + low / hertz), int(high / hertz) + 1)
    # Triangles, evenly spaced in mels, each from its neighbour's peak to the other neighbour's.
    peaks, spacing = np.linspace(
        np.log1p(low / 700), np.log1p(high / 700), filters + 2, retstep=True
    )
    bank = (1 - np.abs(np.log1p(bins * hertz / 700)[:, None] - peaks[1:-1]) / spacing).clip(0)
    energies = np.log((np.sqrt(x[..., bins].astype(np.float64)) @ bank).clip(1e-12))
    angles = np.outer(np.arange(filters) + 0.5, np.arange(coefficients)) * np.pi / filters
    return energies @ np.cos(angles) * np.sqrt(2 / filters)
