"""An NNAPI model as plain data, which can be built without the library."""

import math
from dataclasses import dataclass, field

import numpy as np

from depute.model import Node, Shape, Tensor

FLOAT, INTEGER = "TENSOR_FLOAT32", "TENSOR_INT32"
UNSIGNED, SIGNED = "TENSOR_QUANT8_ASYMM", "TENSOR_QUANT8_ASYMM_SIGNED"
PER_CHANNEL = "TENSOR_QUANT8_SYMM_PER_CHANNEL"
DTYPES = {
    FLOAT: "float32",
    INTEGER: "int32",
    UNSIGNED: "uint8",
    SIGNED: "int8",
    PER_CHANNEL: "int8",
    "FLOAT32": "float32",
    "INT32": "int32",
    "BOOL": "bool",
}


@dataclass(frozen=True)
class Grid:
    """How values are stored: one of NNAPI's operand types, and its quantization."""

    type: str
    scale: float = 0.0
    zero_point: int = 0

    @property
    def is_quantized(self) -> bool:
        return self.type in (UNSIGNED, SIGNED)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(DTYPES[self.type])


@dataclass(frozen=True, eq=False)
class Operand:
    grid: Grid
    shape: Shape
    data: np.ndarray | None = None
    # Of a per-channel filter.
    channel_axis: int = 0
    channel_scales: np.ndarray | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.grid.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    inputs: tuple[Operand, ...]
    output: Operand
    # The node that it is, or is a part of.
    node: Node


@dataclass(frozen=True, eq=False)
class Graph:
    operations: list[Operation]
    inputs: dict[Operand, Tensor]
    # An output that nobody wants has no tensor.
    outputs: dict[Operand, Tensor | None]
    # Each operand's index in the model.
    indices: dict[Operand, int] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        for operation in self.operations:
            for operand in (*operation.inputs, operation.output):
                self.indices.setdefault(operand, len(self.indices))


def convert(source: np.ndarray, target: np.ndarray) -> None:
    """Copies. Between int8 and uint8 it shifts by 128, as the zero point was shifted."""
    if source.dtype != target.dtype and source.itemsize == 1:
        np.bitwise_xor(source.view(np.uint8), 0x80, out=target.view(np.uint8))
    else:
        target[...] = source
