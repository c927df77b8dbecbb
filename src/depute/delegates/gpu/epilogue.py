"""The end of every shader: evaluate the fused expression on a vector, and store it."""

from collections.abc import Mapping

import numpy as np

from depute.delegates.gpu.shader import Place, Shader
from depute.delegates.gpu.view import View
from depute.lower.epilogue import PlacedExpression
from depute.lower.expression import (
    RESULT,
    Apply,
    Const,
    Convert,
    Expr,
    Load,
    Lookup,
    Quantize,
    walk,
)

_FORMS = {
    **{name: f"{name}({{}})" for name in ("abs", "sqrt", "exp", "log", "floor", "logistic")},
    **{name: f"{name}({{}}, {{}})" for name in ("min", "max")},
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "shift_right": "{} >> vec4u({})",
    "tanh": "held_tanh({})",
    "sin": "shifted_sine({}, 0.0)",
    "cos": "shifted_sine({}, 0.5)",
    "rint": "round({})",
    "round": "round_away({})",
    "less": "vec4i({} < {})",
    "less_equal": "vec4i({} <= {})",
    "equal": "vec4i({} == {})",
    "select": "select({2}, {1}, {0} != vec4i(0))",
}


def real(s: Shader, view: View, found: str) -> str:
    """The value of what `Shader.read` gave."""
    if view.scale is None:
        return found
    return s.let(f"{found} * {s.number(view.scale, key=view.buffer)}")


def real_average(s: Shader, view: View, average: str, zero_point: int) -> str:
    """An average of a quantized tensor's integers has ties go away from 0, as in LiteRT."""
    if view.scale is None:
        return s.let(average)
    zero = s.number(zero_point)
    return real(s, view, f"(round(({average} + {zero}) * {1 + 2**-21}) - {zero})")


class Epilogue(PlacedExpression[View]):
    def write(self, s: Shader, place: Place, result: str = "") -> None:
        """`result` is the shader's own real value there, if it has one."""
        is_quantized = self.output.scale is not None
        grid = self.root if is_quantized and isinstance(self.root, Quantize) else None
        known, last = dict[Expr, str]({RESULT: result}), grid.value if grid else self.root
        for node in walk(last, stop=known):
            known[node] = self._value(s, node, place, known)
        s.write(self.output, place, _steps(s, grid, known[last]) if grid else known[last])

    def _value(self, s: Shader, node: Expr, place: Place, known: Mapping[Expr, str]) -> str:
        match node:
            case Load(tensor):
                return real(s, self.operands[tensor], s.read(self.operands[tensor], place))
            case Const(value, kind):
                return s.let(
                    f"vec4({s.number(value, 'f32' if kind == 'FLOAT32' else 'i32', node)})"
                )
            case Apply(function, arguments):
                return s.let(_FORMS[function].format(*(known[a] for a in arguments)))
            case Convert(value, "FLOAT32"):
                return s.let(f"vec4f({known[value]})")
            case Convert(value):
                is_float = value.type == "FLOAT32"
                return s.let(f"to_integer({known[value]})") if is_float else known[value]
            case Lookup(value, table):
                at = s.let(f"clamp({known[value]}, vec4i(0), vec4i({len(table) - 1}))")
                return s.look_up(table, at)
        assert isinstance(node, Quantize)
        return s.let(
            f"{_steps(s, node, known[node.value])} * {s.number(node.scale, key=(node, 'scale'))}"
        )


def _steps(s: Shader, grid: Quantize, value: str) -> str:
    """The grid's integer, less its zero point."""
    low, high = (
        f"vec4({s.number(n - grid.zero_point, key=(grid, i))})"
        for i, n in enumerate((grid.low, grid.high))
    )
    inverse = s.number(min(1 / grid.scale, float(np.finfo(np.float32).max)), key=grid)
    return s.let(f"clamp(round({value} * {inverse}), {low}, {high})")
