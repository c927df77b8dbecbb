"""Softmax along the last axis. A team makes three passes over a row."""

import math

from depute.delegates.gpu.epilogue import Epilogue, real
from depute.delegates.gpu.index import Int, quads
from depute.delegates.gpu.kernels.reduce import JOIN, across_lanes, identity, within_axis
from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import View


def softmax(s: Shader, source: View, beta: float, epilogue: Epilogue) -> None:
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
