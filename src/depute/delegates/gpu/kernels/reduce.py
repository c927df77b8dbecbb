"""Sums, means, extremes and softmax along axes. They are always added up in 32 bits."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from depute.delegates.gpu.epilogue import Epilogue, real
from depute.delegates.gpu.index import Int, quads
from depute.delegates.gpu.routine import MOST_IN_A_TEAM
from depute.delegates.gpu.shader import Shader, kind_of
from depute.delegates.gpu.view import View
from depute.lower.strided import for_reduction

JOIN: dict[str, Callable[[str, str], str]] = {
    "sum": "{} + {}".format,
    "product": "{} * {}".format,
    "max": "max({}, {})".format,
    "min": "min({}, {})".format,
}
# A longer sum is made in parts, by a first shader, and a second one adds those up.
_MOST_TERMS_EACH = 256


def identity(s: Shader, function: str, view: View) -> str:
    extreme = 2**31 - 1 if view.is_integer else math.inf
    value = {"max": -extreme - 1, "min": extreme, "product": 1}.get(function, 0)
    return s.let(f"vec4({s.number(value, 'i32' if view.is_integer else 'f32')})")


def within_axis(s: Shader, value: str, quad: Int, size: int, otherwise: str) -> str:
    if size % 4 == 0:
        return value
    return s.let(f"select({otherwise}, {value}, vec4i(0, 1, 2, 3) + {quad * 4} < vec4i({size}))")


def across_lanes(s: Shader, function: str, total: str) -> str:
    """Leaves the result in every lane."""
    pairs = s.let(JOIN[function](total, f"{total}.zwxy"))
    return s.let(JOIN[function](pairs, f"{pairs}.yxwz"))


class Reduction(NamedTuple):
    """`source` is [*kept, *reduced]. Vectors lie along its last axis, or the last kept one."""

    source: View
    kept: tuple[int, ...]
    keeps_lanes: bool

    @classmethod
    def of(cls, source: View, axes: Sequence[int]) -> "Reduction":
        ordered, kept, keeps_lanes = for_reduction(source, axes)
        return cls(ordered, ordered.shape[:kept], keeps_lanes)

    @property
    def grid(self) -> list[int]:
        return [*self.kept[:-1], quads(self.kept[-1])] if self.keeps_lanes else [*self.kept]

    @property
    def terms(self) -> list[int]:
        *outer, last = self.source.shape[len(self.kept) :]
        return [*outer, last if self.keeps_lanes else quads(last)]

    @property
    def parts(self) -> int:
        teams = MOST_IN_A_TEAM if math.prod(self.grid) < MOST_IN_A_TEAM else 1
        return -(-math.prod(self.terms) // (teams * _MOST_TERMS_EACH))


def reduce(s: Shader, r: Reduction, function: str, factor: float, epilogue: Epilogue) -> None:
    """The output is [part, *kept], times `factor`."""
    source, terms, last = r.source, math.prod(r.terms), len(r.kept) - 1
    each = -(-terms // r.parts)
    team = s.team_for(r.parts * math.prod(r.grid), each)
    part, *position = s.threads([r.parts, *r.grid], team, along=not r.keeps_lanes)
    neutral = identity(s, function, source)
    total = s.var(neutral)
    with s.shared_loop(each) as i:
        number = s.named(part * each + i)
        with s.when(f"{number} < {terms}" if terms % r.parts else None):
            inner = s.unravel(r.terms, number)
            if r.keeps_lanes:
                order = [*range(last), *range(last + 1, len(source.shape)), last]
                term = s.read(source.transposed(order), (*position[:-1], *inner, position[-1]))
            else:
                term = s.read(source, (*position, *inner))
                term = within_axis(s, term, inner[-1], source.shape[-1], neutral)
            s.line(f"{total} = {JOIN[function](total, term)};")
    s.combine([total], kind_of(source), JOIN[function])

    with s.when(s.is_leader):
        result = real(s, source, total if r.keeps_lanes else across_lanes(s, function, total))
        result = result if factor == 1 else s.let(f"{result} * {s.number(factor)}")
        if r.keeps_lanes:
            epilogue.write(s, (part, *position), result)
        else:
            epilogue.each_view(View.as_column).write(s, (part, *position, 0), result)


def softmax(s: Shader, source: View, beta: float, epilogue: Epilogue) -> None:
    """Along the last axis. A team makes three passes over a row."""
    *outer, extent = source.shape
    team = s.team_for(math.prod(outer), quads(extent))
    _, *row = s.threads([1, *outer], team, along=True)

    def value(quad: Int) -> str:
        return real(s, source, s.read(source, (*row, quad)))

    greatest = s.var(identity(s, "max", source))
    with s.shared_loop(quads(extent)) as quad:
        s.line(f"{greatest} = max({greatest}, {value(quad)});")
    s.combine([greatest], "vec4f", JOIN["max"])
    peak = across_lanes(s, "max", greatest)

    def power(quad: Int) -> str:
        return s.let(f"exp(({value(quad)} - {peak}) * {s.number(beta)})")

    total = s.var("vec4f()")
    with s.shared_loop(quads(extent)) as quad:
        s.line(f"{total} += {within_axis(s, power(quad), quad, extent, 'vec4f()')};")
    s.combine([total], "vec4f", JOIN["sum"])
    share = s.let(f"1.0 / {across_lanes(s, 'sum', total)}")
    with s.when("is_real" if team > 1 else None), s.shared_loop(quads(extent)) as quad:
        epilogue.write(s, (*row, quad), s.let(f"{power(quad)} * {share}"))
