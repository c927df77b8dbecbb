"""A program's inputs and outputs. Core ML has them as float32 or int32, of rank 1 or more."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from depute.delegates.coreml.convert.epilogue import finish
from depute.delegates.coreml.convert.layout import NCHW, View
from depute.delegates.coreml.convert.scope import NO_INT64, Scope, held_to_int32
from depute.delegates.coreml.program import FLOATS, constant
from depute.lower import Unsupported
from depute.lower.expression import RESULT, stored_in
from depute.model import Tensor
from depute.ops.helpers.checks import QUANTIZED
from depute.ops.helpers.quantized import dequantize, quantize

# The words of the text form that Core ML compiles a program to.
_RESERVED = """any bool program func tensor list dict tuple true false string state bf16 fp16 fp32
    fp64 int8 int16 int32 int64 uint8 uint16 uint32 uint64""".split()


@dataclass(frozen=True)
class Pixels:
    """How an image becomes an input's real values: pixel * scale + offset, for each channel."""

    scale: np.ndarray
    offset: np.ndarray
    has_channels_first: bool


def legal_name(name: str, taken: Collection[str]) -> str:
    """The nearest that Core ML allows."""
    legal = re.sub(r"[^A-Za-z0-9_]", "_", name)
    if not re.match(r"[A-Za-z_]", legal):
        legal = f"_{legal}" if legal else "unnamed"
    stem, number = legal, 1
    while legal in taken or legal in _RESERVED:
        legal, number = f"{stem}_{number}", number + 1
    return legal


def add_input(scope: Scope, tensor: Tensor, name: str) -> None:
    value = scope.program.input(name, tensor.shape or (1,), _outer_type(scope, tensor))
    _enter(scope, tensor, View.plain(value, tensor.shape))


def add_image(scope: Scope, tensor: Tensor, name: str, pixels: Pixels) -> None:
    """Core ML hands an image over in NCHW."""
    program, order = scope.program, (0, 1, 2, 3) if pixels.has_channels_first else NCHW
    shape = (*tensor.shape, 1)[:4]
    value = program.input(name, tuple(shape[axis] for axis in order), "fp32")
    for kind, numbers, neutral in (("mul", pixels.scale, 1), ("add", pixels.offset, 0)):
        if (numbers != neutral).any():
            value = program.binary(kind, value, constant(numbers.reshape(1, -1, 1, 1), "fp32"))
    _enter(scope, tensor, View(value, shape, order).reshaped(program, tensor.shape))


def add_output(scope: Scope, tensor: Tensor, name: str) -> None:
    if tensor.type == "INT64" and tensor.data is None and tensor not in scope.narrow:
        raise Unsupported(NO_INT64)
    program, view = scope.program, scope.views.get(tensor) or scope.read(tensor)
    value = view.laid(program, range(len(tensor.shape)))
    program.outputs[name] = program.cast(value, _outer_type(scope, tensor))


def to_feature(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    """Stored values, as the program takes them."""
    values = np.atleast_1d(values)
    if tensor.type in ("INT32", "INT64", "BOOL"):
        return held_to_int32(values.astype(np.int64))
    return dequantize(tensor, values).astype(np.float32)


def from_feature(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    return quantize(tensor, np.asarray(values)).reshape(tensor.shape)


def _outer_type(scope: Scope, tensor: Tensor) -> str:
    return "fp32" if scope.type_of(tensor) in FLOATS else "int32"


def _enter(scope: Scope, tensor: Tensor, view: View) -> None:
    """A caller's real values are rounded to a quantized input's steps."""
    if tensor.type in QUANTIZED:
        finish(scope, tensor, stored_in(tensor, RESULT), view)
    else:
        scope.views[tensor] = view
