"""From stored values to real ones, through a fused expression, and back."""

from collections.abc import Callable, Mapping
from functools import partial

import mlx.core as mx
import numpy as np

from depute.delegates.metal.arithmetic import (
    DTYPES,
    cast,
    clip,
    each,
    number,
    plus,
    times,
    uploaded,
)
from depute.lower.expression import (
    COMPARISONS,
    Apply,
    Const,
    Convert,
    Expr,
    Lookup,
    Quantize,
    value_type,
    walk,
)
from depute.model import Tensor
from depute.ops.helpers.quantized import scale_of, zero_of

_NATIVE = {
    **{name: getattr(mx, name) for name in "add abs sqrt exp log tanh sin cos floor".split()},
    **{name: getattr(mx, name) for name in COMPARISONS},
    "sub": mx.subtract,
    "mul": mx.multiply,
    "div": mx.divide,
    "min": mx.minimum,
    "max": mx.maximum,
    "logistic": mx.sigmoid,
    "rint": mx.round,
    "and": mx.bitwise_and,
    "or": mx.bitwise_or,
    "xor": mx.bitwise_xor,
    "shift_right": mx.right_shift,
}
_BELOW_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))


def steps_of(tensor: Tensor, stored: mx.array) -> mx.array:
    """As `real`, but before the scale. So for a quantized tensor they are whole, and exact."""
    return plus(cast(stored, DTYPES[value_type(tensor)]), -zero_of(tensor))


def real(tensor: Tensor, stored: mx.array) -> mx.array:
    return times(steps_of(tensor, stored), scale_of(tensor))


def evaluate(root: Expr, known: Mapping[Expr, mx.array], dtype: mx.Dtype) -> mx.array:
    """What a tensor of this type stores. `known` has the result and the loads."""
    values, grid = dict(known), None
    if isinstance(root, Quantize) and dtype in (mx.int8, mx.uint8, mx.int16):
        grid, root = root, root.value
    for node in walk(root, stop=set(known)):  # a walk outlives its call, and must hold no array
        values[node] = _value(node, values)
    return cast(plus(_steps(grid, values[root]), grid.zero_point) if grid else values[root], dtype)


def _value(node: Expr, values: Mapping[Expr, mx.array]) -> mx.array:
    match node:
        case Const(value, kind):
            return number(value, DTYPES[kind])
        case Apply(function, arguments, kind):
            return cast(_function(function, kind)(*(values[a] for a in arguments)), DTYPES[kind])
        case Convert(value, kind):
            convert = _to_integer if value.type == "FLOAT32" else cast
            return convert(values[value], DTYPES[kind])
        case Lookup(value, table):
            return cast(mx.take(uploaded(table), clip(values[value], 0, len(table) - 1)), mx.int32)
    assert isinstance(node, Quantize)
    return times(_steps(node, values[node.value]), node.scale)


def _function(name: str, kind: str) -> Callable[..., mx.array]:
    if name == "select":
        return lambda condition, a, b: each(mx.where, cast(condition, mx.bool_), a, b)
    if name == "round":
        return _round_away
    if name == "div" and kind != "FLOAT32":
        return _divide_toward_zero
    return partial(each, _NATIVE[name])


def _steps(grid: Quantize, x: mx.array) -> mx.array:
    steps = _without_nan(each(mx.round, each(mx.divide, x, grid.scale)))
    return clip(steps, grid.low - grid.zero_point, grid.high - grid.zero_point)


def _without_nan(x: mx.array) -> mx.array:
    return each(mx.where, each(mx.equal, x, x), x, 0)


def _round_away(x: mx.array) -> mx.array:
    size = each(mx.floor, plus(each(mx.abs, x), _BELOW_HALF))
    return each(mx.multiply, size, each(mx.sign, x))


def _to_integer(x: mx.array, dtype: mx.Dtype) -> mx.array:
    """C++ and Metal leave the cast undefined outside the integer's range."""
    end = 2 ** (8 * dtype.size - 1)
    held = clip(_without_nan(x), -float(end), float(end - end // 2**24))
    return each(mx.where, each(mx.greater_equal, x, float(end)), end - 1, cast(held, dtype))


def _divide_toward_zero(x: mx.array, divisor: mx.array) -> mx.array:
    """Releases of MLX round an integer quotient in different ways, so this leaves none to round."""
    rest = each(mx.remainder, x, divisor)
    is_below = each(mx.logical_and, each(mx.less, x, 0), each(mx.greater, rest, 0))
    rest = each(mx.where, is_below, each(mx.subtract, rest, divisor), rest)
    return each(mx.floor_divide, each(mx.subtract, x, rest), divisor)
