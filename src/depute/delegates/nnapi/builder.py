"""What rules write operations with. Whatever NNAPI cannot express raises `PrepareError`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from depute.delegates.nnapi.graph import (
    FLOAT,
    INTEGER,
    SIGNED,
    UNSIGNED,
    Grid,
    Operand,
    Operation,
    convert,
)
from depute.delegates.nnapi.operations import OPERATIONS
from depute.model import Node, Shape, Tensor
from depute.model.file import unchanging
from depute.ops.helpers.checks import describe, require, require_quantization
from depute.ops.helpers.quantized import activation_of

MAX_RANK = 4
MAX_BYTES = 2**31 - 1
FLOATS, INTEGERS = Grid(FLOAT), Grid(INTEGER)
FUSE_CODES = {"NONE": 0, "RELU": 1, "RELU_N1_TO_1": 2, "RELU6": 3}

# A number is a scalar operand, and a sequence is a constant tensor of int32.
Argument = Operand | bool | int | float | Sequence[int] | Sequence[Sequence[int]]
# A result has its output's grid. Its shape may differ from the output's, which costs a RESHAPE.
Rule = Callable[["Builder", Node], Operand | list[Operand]]

RULES: dict[str, Rule] = {}


@dataclass(frozen=True)
class Dialect:
    """What the devices understand."""

    level: int
    # Without it, int8 is shifted into uint8.
    has_signed: bool


class Builder:
    """Collects one node's operations. `operands` is shared by all the nodes of a graph."""

    def __init__(self, node: Node, dialect: Dialect, operands: dict[Tensor, Operand]) -> None:
        self.node, self.level, self.operations = node, dialect.level, list[Operation]()
        self._has_signed, self._operands = dialect.has_signed, operands

    def needs(self, level: int, what: str) -> None:
        require(self.level >= level, f"{what} needs API level {level}, and this is {self.level}")

    def grid(self, tensor: Tensor) -> Grid:
        if tensor.type in ("FLOAT32", "INT32"):
            return FLOATS if tensor.type == "FLOAT32" else INTEGERS
        require(tensor.type in ("INT8", "UINT8"), f"{tensor.type} is not supported")
        grid = Grid(SIGNED if tensor.type == "INT8" else UNSIGNED, 1.0)
        if tensor.quantization:
            require_quantization(tensor)
            grid = Grid(grid.type, tensor.quantization.scale, tensor.quantization.zero_point)
        if grid.type == SIGNED and not self._has_signed:
            return Grid(UNSIGNED, grid.scale, grid.zero_point + 128)
        return grid

    def operand(self, tensor: Tensor) -> Operand:
        """A scalar has the shape [1], since to NNAPI rank 0 means an unknown rank."""
        if tensor not in self._operands:
            require(tensor.size, f"{describe(tensor)} is empty")
            grid, shape, data = self.grid(tensor), tensor.shape or (1,), tensor.data
            if data is not None and data.dtype != grid.dtype:
                convert(data.reshape(shape), data := np.empty(shape, grid.dtype))
            # The token of a cached compilation is a hash of these bytes.
            self._operands[tensor] = Operand(
                grid, shape, data if data is None else unchanging(data)
            )
        return self._operands[tensor]

    def input(self, position: int = 0) -> Operand:
        return self.operand(self.node.inputs[position])

    @property
    def output(self) -> Operand:
        """The grid and the shape that the node's result must have."""
        return Operand(self.grid(self.node.outputs[0]), self.node.outputs[0].shape or (1,))

    def emit(
        self,
        name: str,
        x: Operand,
        *others: Argument,
        shape: Sequence[int] | None = None,
        grid: Grid | None = None,
    ) -> Operand:
        """Returns the result, which is like `x` where `shape` or `grid` does not say."""
        _, floats, eight_bits, integers = OPERATIONS[name]
        kinds = {FLOAT: (floats, "float32"), INTEGER: (integers, "int32")}
        level, kind = kinds.get(x.grid.type, (eight_bits, "8-bit"))
        require(level, f"{name} of {kind} tensors is not supported")
        self.needs(level or 0, f"{kind} {name}")
        inputs = (x, *map(_as_operand, others))
        result = Operand(grid or x.grid, x.shape if shape is None else tuple(shape))
        for operand in (*inputs, result):
            rank = len(operand.shape)
            require(rank <= MAX_RANK, f"a tensor has rank {rank}, and NNAPI stops at {MAX_RANK}")
            require(0 < operand.nbytes <= MAX_BYTES, "a tensor is empty, or has 2 GiB or more")
        self.operations.append(Operation(name, inputs, result, self.node))
        return result

    def reshape(self, x: Operand, shape: Shape) -> Operand:
        if x.shape == shape:
            return x
        if x.data is not None:
            return replace(x, shape=shape)
        return self.emit("RESHAPE", x, shape, shape=shape)

    def real(self, x: Operand) -> Operand:
        if not x.grid.is_quantized:
            return x
        if x.data is None:
            return self.emit("DEQUANTIZE", x, grid=FLOATS)
        steps = x.data.astype(np.float32) - np.float32(x.grid.zero_point)
        with np.errstate(over="ignore"):
            return constant(steps.reshape(x.shape) * np.float32(x.grid.scale))

    def regrid(self, x: Operand, grid: Grid, activation: str = "NONE") -> Operand:
        """The same real values, stored another way."""
        if x.grid == grid and activation == "NONE":
            return x
        if x.grid.type == grid.type:  # adding 0 keeps it off the float units, which NPUs may lack
            zero = constant([x.grid.zero_point], x.grid)
            return self.emit("ADD", x, zero, FUSE_CODES[activation], grid=grid)
        x = self.real(x)
        return self.emit("QUANTIZE", x, grid=grid) if grid.is_quantized else x


def constant(values: np.ndarray | Sequence[float], grid: Grid = FLOATS) -> Operand:
    data = np.asarray(values, grid.dtype)
    return Operand(grid, data.shape, data)


def scale_product(a: Operand, b: Operand) -> float:
    """In float32, as NNAPI checks it."""
    with np.errstate(all="ignore"):
        return float(np.float32(a.grid.scale) * np.float32(b.grid.scale))


def fuse_code(node: Node) -> int:
    return FUSE_CODES[activation_of(node)]


def _as_operand(argument: Argument) -> Operand:
    if isinstance(argument, Operand):
        return argument
    if isinstance(argument, bool | float):
        require(not math.isnan(argument), "a parameter is NaN")
        grid = Grid("BOOL" if isinstance(argument, bool) else "FLOAT32")
        return constant(np.array(argument), grid)
    values = np.array(argument, np.int64)
    require((np.abs(values) < 2**31).all(), "a parameter does not fit 32 bits")
    return constant(values, INTEGERS if values.ndim else Grid("INT32"))


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    """Adds a rule to `RULES`. It emits a node's operations, and returns its results."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register
