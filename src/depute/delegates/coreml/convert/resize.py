"""Core ML's own resizing where it samples the same points, and gathers where it does not."""

import numpy as np

from depute.delegates.coreml.convert.layout import NCHW, View
from depute.delegates.coreml.convert.scope import Scope
from depute.delegates.coreml.program import Program, Value, constant
from depute.lower.primitives import Resize
from depute.ops.layers.resize import Samples

# Where output `i` of `count` lies in an input of `size`, for each `sampling_mode`.
_MODES = {
    "UNALIGN_CORNERS": lambda i, size, count: (i + 0.5) * size / count - 0.5,
    "STRICT_ALIGN_CORNERS": lambda i, size, count: i * (size - 1) / max(count - 1, 1),
    "DEFAULT": lambda i, size, count: i * size / count,
}


def resize(scope: Scope, layer: Resize) -> View:
    program, (_, height, width, _) = scope.program, layer.output.shape
    x = scope.read(layer.input).laid(program, NCHW)
    axes = [*zip((layer.rows, layer.columns), x.shape[2:], strict=True)]
    shape = *x.shape[:2], height, width
    if shape == x.shape and all(_repeats(*axis) for axis in axes):
        value = x
    elif all(_repeats(*axis) for axis in axes):
        factors = dict(
            scale_factor_height=height // x.shape[2], scale_factor_width=width // x.shape[3]
        )
        value = program.on("upsample_nearest_neighbor", x, shape, **factors)
    elif mode := next((m for m in _MODES if all(_follows(m, *axis) for axis in axes)), None):
        sizes = dict(target_size_height=height, target_size_width=width)
        value = program.on("resize_bilinear", x, shape, sampling_mode=mode, **sizes)
    else:
        value = _sampled(program, _sampled(program, x, layer.columns, 3), layer.rows, 2)
    return View(value, layer.output.shape, NCHW)


def _repeats(samples: Samples, size: int) -> bool:
    repeated = np.arange(size).repeat(len(samples.lower) // size)
    return not samples.fraction.any() and np.array_equal(samples.lower, repeated)


def _follows(mode: str, samples: Samples, size: int) -> bool:
    """To within float32's rounding. With one output, Core ML's formulas divide by 0."""
    count = len(samples.lower)
    points = np.clip(_MODES[mode](np.arange(count), size, count), 0, size - 1)
    return count > 1 and np.allclose(samples.lower + samples.fraction, points, 3e-7, 3e-7)


def _sampled(program: Program, x: Value, samples: Samples, axis: int) -> Value:
    shape = *x.shape[:axis], len(samples.lower), *x.shape[axis + 1 :]

    def at(indices: np.ndarray) -> Value:
        return program.on("gather", x, shape, indices=constant(indices, "int32"), axis=axis)

    if not samples.fraction.any():
        return at(samples.lower)
    fraction = samples.fraction.reshape([-1 if each == axis else 1 for each in range(4)])
    lower = program.binary("mul", at(samples.lower), constant(1 - fraction, x.type))
    upper = program.binary("mul", at(samples.upper), constant(fraction, x.type))
    return program.binary("add", lower, upper)
