"""Elementwise expressions, in whichever order of axes their operands already have."""

import math
from collections.abc import Sequence

import numpy as np

from depute.delegates.coreml.convert.layout import View, common_order
from depute.delegates.coreml.convert.scope import NO_INT64, Scope
from depute.delegates.coreml.program import FLOATS, MAX_INT, MAX_RANK, Program, Value, constant
from depute.lower import Unsupported
from depute.lower import expression as e
from depute.lower.expression import Apply, Const, Expr, apply
from depute.model import Tensor

_UNARY = {name: name for name in "abs sqrt exp tanh sin cos floor".split()}
_UNARY["logistic"] = "sigmoid"
_BINARY = dict(add="add", sub="sub", mul="mul", div="real_div", min="minimum", max="maximum")
_LARGEST_FLOAT_IN_INT32 = 2**31 - 128


def finish(scope: Scope, output: Tensor, root: Expr, result: View | None = None) -> None:
    """Writes `output`. `result` is what the primitive itself computed."""
    program, shape = scope.program, output.shape
    views: dict[Expr, View] = {e.Load(t): scope.read(t) for t in e.loaded(root)}
    if result:
        views[e.RESULT] = result.reshaped(program, shape)
    for key, view in views.items():
        views[key] = view.reshaped(program, (1,) * (len(shape) - len(view.shape)) + view.shape)
    order = common_order([*views.values()], len(shape))
    spanned = np.broadcast_shapes((1,) * len(shape), *(view.shape for view in views.values()))
    axes = order if len(shape) <= MAX_RANK else [axis for axis in order if spanned[axis] > 1]
    known = {key: view.laid(program, axes) for key, view in views.items()}
    value = _Emitter(scope, output, known).value(root)
    sizes = ([each[axis] for axis in order] for each in (spanned, shape))
    scope.write(output, View(broadcast(program, value, *sizes), shape, order))


def broadcast(program: Program, x: Value, shape: Sequence[int], wanted: Sequence[int]) -> Value:
    """`x` has the elements of `shape`, which has the rank of `wanted`."""
    times = tuple(whole // size for whole, size in zip(wanted, shape, strict=True))
    if len(shape) <= MAX_RANK and math.prod(times) > 1:
        return program.on("tile", program.reshape(x, shape), wanted, reps=times)
    for axis in (axis for axis, count in enumerate(times) if count > 1):
        outer, inner = math.prod(wanted[:axis]), math.prod(shape[axis + 1 :])
        x = broadcast(program, x, (outer, 1, inner), (outer, times[axis], inner))
    return x


def select(program: Program, condition: Value, *choices: Value) -> Value:
    """Core ML takes the result's shape from the choices alone."""
    a, b = choices
    shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
    if shape != np.broadcast_shapes(a.shape, b.shape):
        own = (1,) * (len(shape) - len(a.shape)) + a.shape
        a = broadcast(program, program.reshape(a, own), own, shape)
    return program.add("select", shape, a.type, cond=condition, a=a, b=b)


def _on_grid(program: Program, x: Value, type: str, scale: float, zero_point: int) -> Value:
    """This pair is how an ML Program says that a tensor has 8 bits."""
    grid = dict(scale=constant(scale, x.type), zero_point=constant(zero_point, type))
    steps = program.add("quantize", x.shape, type, input=x, output_dtype=type, **grid)
    return program.add("dequantize", x.shape, x.type, input=steps, **grid)


class _Emitter:
    """A truth stays a bool until arithmetic needs it as an integer."""

    def __init__(self, scope: Scope, output: Tensor, known: dict[Expr, Value]) -> None:
        self._program, self._real = scope.program, scope.real
        self._output, self._known = output, known

    def value(self, node: Expr) -> Value:
        if node not in self._known:
            self._known[node] = self._emit(node)
        return self._known[node]

    def _number(self, node: Expr) -> Value:
        return self._program.cast(self.value(node), self._type(node))

    def _type(self, node: Expr) -> str:
        return self._real if node.type == "FLOAT32" else "int32"

    def _truth(self, node: Expr) -> Value:
        if isinstance(node, Const) and node.value in (0, 1):
            return constant([node.value], "bool")
        if self.value(node).type != "bool":
            raise Unsupported("Core ML has no bitwise operations")
        return self.value(node)

    def _emit(self, node: Expr) -> Value:
        program = self._program
        match node:
            case Const(type="INT64") if abs(node.value) > MAX_INT:
                raise Unsupported(NO_INT64)
            case Const():
                return constant([node.value], self._type(node))
            case e.Convert(value=x) if x.type == "FLOAT32":
                if node.type == "INT64":
                    raise Unsupported(NO_INT64)
                held = self._number(x.clamp(-(2**31), _LARGEST_FLOAT_IN_INT32))
                is_over = self._truth(apply("less", _LARGEST_FLOAT_IN_INT32, x))
                most = constant([MAX_INT], "int32")
                return select(program, is_over, most, program.cast(held, "int32"))
            case e.Convert(value=x):
                return program.cast(self.value(x), self._type(node))
            case e.Lookup(value=x):
                index = self._number(x.clamp(0, len(node.table) - 1))
                flat = program.reshape(index, [math.prod(index.shape)])
                table = constant(node.table, "int32")
                found = program.on("gather", table, flat.shape, indices=flat, axis=0)
                return program.reshape(found, index.shape)
            case e.Quantize():
                return self._quantize(node)
        assert isinstance(node, Apply)
        if node.type == "INT64":
            raise Unsupported(NO_INT64)
        return self._clamp(node) or self._apply(node)

    def _quantize(self, node: e.Quantize) -> Value:
        low, high = (end - node.zero_point for end in (node.low, node.high))
        limits = np.iinfo(self._output.dtype)
        if limits.bits > 8 or not limits.min <= node.zero_point <= limits.max:
            return self.value(apply("round", node.value / node.scale).clamp(low, high) * node.scale)
        is_whole = (node.low, node.high) == (limits.min, limits.max)
        x = node.value if is_whole else node.value.clamp(low * node.scale, high * node.scale)
        type = self._output.dtype.name
        return _on_grid(self._program, self._number(x), type, node.scale, node.zero_point)

    def _clamp(self, node: Apply) -> Value | None:
        """The activations that Core ML merges into a layer."""
        match node:
            case Apply("max", (x, Const(0)), "FLOAT32"):
                return self._program.on("relu", self._number(x))
            case Apply("min", (Apply("max", (x, Const(0))), Const(6)), "FLOAT32"):
                return self._program.on("relu6", self._number(x))
            case Apply("min", (Apply("max", (x, Const(a))), Const(b)), "FLOAT32") if a < b:
                bounds = dict(alpha=constant(a, self._real), beta=constant(b, self._real))
                if self._real == "fp32" or np.float16(a) < np.float16(b):
                    return self._program.on("clip", self._number(x), **bounds)
        return None

    def _apply(self, node: Apply) -> Value:
        program, function, arguments = self._program, node.function, node.arguments
        if function in ("and", "or", "xor"):
            x, y = map(self._truth, arguments)
            return program.binary(f"logical_{function}", x, y)
        if function == "select":
            return select(program, self._truth(arguments[0]), *map(self._number, arguments[1:]))
        if function in ("round", "rint"):
            return self.value(_rounded(arguments[0], function))
        x, y = self._number(arguments[0]), self._number(arguments[-1])
        if function in e.COMPARISONS:
            return program.binary(function, x, y, "bool")
        if function == "div" and x.type not in FLOATS:
            self._known[floor := Const(0, "INT32")] = program.binary("floor_div", x, y)
            is_negative = apply("less", arguments[0], 0)
            is_inexact = apply("xor", apply("equal", floor * arguments[1], arguments[0]), 1)
            return self.value(floor + apply("and", is_negative, is_inexact))
        if function in _BINARY:
            return program.binary(_BINARY[function], x, y)
        if function == "log":
            return program.on("log", x, epsilon=constant(0, x.type))
        if function in _UNARY:
            return program.on(_UNARY[function], x)
        raise Unsupported("Core ML has no bitwise operations")


def _rounded(x: Expr, function: str) -> Expr:
    """Core ML's own `round` does not say where all ties go."""
    size = apply("abs", x)
    whole = apply("floor", size)
    rest, is_odd = size - whole, apply("less", apply("floor", whole * 0.5), whole * 0.5)
    goes_up = apply("less_equal", 0.5, rest)
    if function == "rint":
        goes_up = apply("and", goes_up, apply("or", apply("less", 0.5, rest), is_odd))
    rounded = whole + e.convert(goes_up, "FLOAT32")
    return apply("select", apply("less", x, 0), rounded * -1, rounded)
