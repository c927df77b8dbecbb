"""An ML Program as plain data, so that what Core ML takes can be told without coremltools."""

import hashlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from depute.lower import Unsupported
from depute.model import Node, Shape
from depute.model.file import unchanging

MAX_RANK, MAX_INT = 5, 2**31 - 1
# By their names in an ML Program.
TYPES: dict[str, Any] = dict(
    fp16=np.float16, fp32=np.float32, int32=np.int32, int8=np.int8, uint8=np.uint8, bool=np.bool_
)
FLOATS = "fp16", "fp32"
# These only suit a value to its next use.
ADAPTERS = "cast", "reshape", "transpose"


@dataclass(frozen=True, eq=False)
class Value:
    """An operation of Core ML, named as in its reference, and its one result. Or an "input"."""

    kind: str
    shape: Shape
    type: str
    arguments: Mapping[str, Any]
    # The operator that it is a part of.
    node: Node | None = None

    def varies(self) -> bool:
        """Whether it depends on an input."""
        left, seen = [self], {self}
        while left and left[-1].kind != "input":
            left += (new := set(left.pop().operands()) - seen)
            seen |= new
        return bool(left)

    def operands(self) -> Iterator["Value"]:
        for argument in self.arguments.values():
            parts = argument if isinstance(argument, tuple) else (argument,)
            yield from (part for part in parts if isinstance(part, Value))


@dataclass(frozen=True, eq=False)
class Constant(Value):
    """It is (data - zero_point) * scale along an axis if it has these arguments, or else `data`."""

    data: np.ndarray = field(kw_only=True)

    def holding(self, data: np.ndarray) -> "Constant":
        return replace(self, shape=data.shape, data=data)


def constant(data: Any, type: str, **grid: Any) -> Constant:
    data = unchanging(np.asarray(data))  # a cached model is named by a hash of these bytes
    return Constant("const", data.shape, type, grid, data=data)


class Program:
    def __init__(self) -> None:
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        # Each comes after its operands. Constants and inputs are not listed.
        self.operations: list[Value] = []
        # The operator that is being added.
        self.node: Node | None = None
        self._adapted: dict[Hashable, Value] = {}

    def input(self, name: str, shape: Shape, type: str) -> Value:
        self.inputs[name] = Value("input", _checked(shape), type, {})
        return self.inputs[name]

    def add(self, kind: str, shape: Sequence[int], type: str, /, **arguments: Any) -> Value:
        self.operations.append(Value(kind, _checked(shape), type, arguments, self.node))
        return self.operations[-1]

    def on(self, kind: str, x: Value, shape: Sequence[int] | None = None, /, **rest: Any) -> Value:
        """An operation whose result has the type of `x`, and its shape unless that is given."""
        return self.add(kind, x.shape if shape is None else shape, x.type, x=x, **rest)

    def binary(self, kind: str, x: Value, y: Value, type: str | None = None) -> Value:
        return self.add(kind, np.broadcast_shapes(x.shape, y.shape), type or x.type, x=x, y=y)

    def cast(self, x: Value, type: str) -> Value:
        if x.type == type:
            return x
        if isinstance(x, Constant) and (type in FLOATS or x.type not in FLOATS):
            return replace(x, type=type)
        if x.kind == "dequantize" and type in FLOATS:  # its steps are exact, and it may not be
            scale = self.cast(x.arguments["scale"], type)
            return self.add(x.kind, x.shape, type, **{**x.arguments, "scale": scale})
        return self._adapt("cast", x, x.shape, type, dtype=type)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """No operation's result has rank 0."""
        shape = tuple(shape) or (1,)
        if isinstance(x, Constant):
            return x if x.shape == shape else x.holding(x.data.reshape(_checked(shape)))
        x = x.arguments["x"] if x.kind == "reshape" and x.shape != shape else x
        return x if x.shape == shape else self._adapt("reshape", x, shape, x.type, shape=shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if isinstance(x, Constant):
            return x.holding(x.data.transpose(order))
        shape = tuple(x.shape[axis] for axis in order)
        return self._adapt("transpose", x, shape, x.type, perm=tuple(order))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        if len(parts) == 1:
            return parts[0]
        return self.add("concat", shape, parts[0].type, values=tuple(parts), axis=axis)

    def needed(self) -> list[Value]:
        """The operations that an output depends on."""
        wanted = set(self.outputs.values())
        for value in reversed(self.operations):
            if value in wanted:
                wanted.update(value.operands())
        return [value for value in self.operations if value in wanted]

    def prefix(self) -> str:
        """For inner names. No input's or output's name starts with it."""
        prefix = "op"
        while any(name.startswith(prefix) for name in (*self.inputs, *self.outputs)):
            prefix += "_"
        return prefix

    def names(self) -> dict[Value, str]:
        prefix = self.prefix()
        inner = {value: f"{prefix}{number}" for number, value in enumerate(self.needed())}
        return {value: name for name, value in self.inputs.items()} | inner

    def digest(self) -> str:
        names, digest = self.names(), hashlib.sha256()

        def described(part: Any) -> Any:
            if isinstance(part, Constant):
                if part not in names:
                    names[part] = repr(described((part.type, part.data, *part.arguments.items())))
                return names[part]
            if isinstance(part, np.ndarray):
                return part.dtype.str, part.shape, hashlib.sha256(part.tobytes()).hexdigest()
            if isinstance(part, Value):
                return names[part]
            return [*map(described, part)] if isinstance(part, tuple) else part

        for value, name in [*names.items()]:
            arguments = described(tuple(value.arguments.items()))
            digest.update(repr((name, value.kind, value.shape, value.type, arguments)).encode())
        digest.update(repr(described(tuple(self.outputs.items()))).encode())
        return digest.hexdigest()

    def _adapt(self, kind: str, x: Value, shape: Shape, type: str, /, **rest: Any) -> Value:
        if (key := (kind, x, *rest.values())) not in self._adapted:
            self._adapted[key] = self.add(kind, shape, type, x=x, **rest)
        return self._adapted[key]


def _checked(shape: Sequence[int]) -> Shape:
    if len(shape) > MAX_RANK:
        raise Unsupported(f"it needs a tensor of rank {len(shape)}, and Core ML has {MAX_RANK}")
    if np.prod(shape, dtype=float) > MAX_INT:
        raise Unsupported(f"it needs a tensor of over {MAX_INT:,} elements")
    return tuple(map(int, shape))
