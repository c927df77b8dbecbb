"""The operations that coremltools has no value inference for, from their definitions in it.

Each takes an operation's inputs by their names, with floats as float32.
"""

import numpy as np
import torch
from torch.nn import functional


def _tensor(x):
    return None if x is None else torch.from_numpy(np.array(x))


def _edges(x, pad_type, pad, spans, strides):
    """(left, right, top, bottom), as PyTorch wants them."""
    if pad_type == "same":
        sizes = zip(x.shape[2:], spans, strides, strict=True)
        totals = [max((-(-n // stride) - 1) * stride + span - n, 0) for n, span, stride in sizes]
        pad = [count for total in totals for count in (total // 2, total - total // 2)]
    elif pad_type != "custom":
        assert pad_type == "valid"
        pad = [0] * 4
    assert min(pad) >= 0
    return [int(pad[i]) for i in (2, 3, 0, 1)]


def conv(x, weight, strides, pad_type, pad, dilations, groups, bias=None):
    spans = (np.array(weight.shape[2:]) - 1) * dilations + 1
    padded = functional.pad(_tensor(x), _edges(x, pad_type, pad, spans, strides))
    steps = strides.tolist(), 0, dilations.tolist(), int(groups)
    return functional.conv2d(padded, _tensor(weight), _tensor(bias), *steps)


def conv_transpose(x, weight, strides, pad_type, pad, dilations, groups, output_shape, bias=None):
    assert pad_type != "same"
    steps = strides.tolist(), 0, 0, int(groups), dilations.tolist()
    whole = functional.conv_transpose2d(_tensor(x), _tensor(weight), _tensor(bias), *steps)
    cropped = functional.pad(whole, [-n for n in _edges(x, pad_type, pad, None, None)])
    assert list(cropped.shape) == output_shape.tolist()
    return cropped


def max_pool(x, kernel_sizes, strides, pad_type, pad, ceil_mode):
    assert not ceil_mode
    edges = _edges(x, pad_type, pad, kernel_sizes, strides)
    padded = functional.pad(_tensor(x), edges, value=-np.inf)
    return functional.max_pool2d(padded, kernel_sizes.tolist(), strides.tolist())


def avg_pool(x, kernel_sizes, strides, pad_type, pad, ceil_mode, exclude_padding_from_average):
    assert not ceil_mode
    edges = _edges(x, pad_type, pad, kernel_sizes, strides)
    mean, inside = (
        functional.avg_pool2d(functional.pad(_tensor(y), edges), [*kernel_sizes], [*strides])
        for y in (x, np.ones_like(x))
    )
    return mean / inside if exclude_padding_from_average else mean


def upsample_nearest_neighbor(x, scale_factor_height, scale_factor_width):
    factors = float(scale_factor_height), float(scale_factor_width)
    return functional.interpolate(_tensor(x), scale_factor=factors)


def resize_bilinear(x, target_size_height, target_size_width, sampling_mode):
    size = int(target_size_height), int(target_size_width)
    if sampling_mode != "DEFAULT":
        aligns = {"STRICT_ALIGN_CORNERS": True, "UNALIGN_CORNERS": False}[sampling_mode]
        return functional.interpolate(_tensor(x), size, mode="bilinear", align_corners=aligns)
    for axis, count in zip((2, 3), size, strict=True):
        known = np.arange(length := x.shape[axis])
        points = np.arange(count) * (length - length / count) / (count - 1)
        x = np.apply_along_axis(lambda y, p=points, k=known: np.interp(p, k, y), axis, x)
    return x


def gather(x, indices, axis, batch_dims, validate_indices):
    """What an index out of range does is undefined."""
    assert indices.min() >= 0 and indices.max() < x.shape[axis]
    if not batch_dims:
        return np.take(x, indices, axis)
    pairs = zip(x, indices, strict=True)
    return np.stack([gather(*pair, axis - 1, batch_dims - 1, validate_indices) for pair in pairs])


def dequantize(input, scale, zero_point):
    return (input.astype(np.float32) - np.float32(zero_point)) * scale


def relu6(x):
    return functional.relu6(_tensor(x))


def classify(probabilities, classes):
    scores = dict(zip(classes, probabilities.ravel().tolist(), strict=True))
    return max(scores, key=scores.get), scores
