"""Attention with an online softmax, so that scores never leave the workgroup.

A team of threads has one row, and takes its keys a block at a time. Each member scores one key of
the block, and then adds all of the block's values to its own columns of the result.
"""

import math
from collections.abc import Callable, Sequence

from depute.delegates.gpu.index import Index, Int, least, quads
from depute.delegates.gpu.kernels.reduce import across_lanes, within_axis
from depute.delegates.gpu.routine import ENOUGH_THREADS, MOST_IN_A_TEAM
from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import View
from depute.lower.primitives import Attention, Operand

# A member keeps its columns in registers, and this is four vectors each.
MAX_WIDTH = 16 * MOST_IN_A_TEAM
_LEAST_IN_A_TEAM, _LEAST_KEYS_IN_A_PART = 8, 64


def count_parts(layer: Attention) -> int:
    """How many teams share a row's keys. It is several when there are few rows, as in decoding."""
    *rows, keys, _ = layer.keys.shape
    wanted = ENOUGH_THREADS // (math.prod(rows) * _team_size(layer))
    return max(min(wanted, keys // _LEAST_KEYS_IN_A_PART), 1)


def attention(s: Shader, layer: Attention, view: Callable[[Operand], View], target: View) -> None:
    """Writes the results to `target`, which is [parts, *rows, width].

    With several parts it writes their sums, for `merge`, and after them the peak and the total.
    """
    (parts, *rows, _), (count, width) = target.shape, layer.values.shape[-2:]
    team, vectors = _team_size(layer), quads(width)
    blocks, member = -(-count // (team * parts)), Index("member")
    part, *row = s.threads([parts, *rows], team, along=True)
    first, last = "0", str(s.size(count - 1))
    if layer.masking:
        first, last = (s.read_one(view(end).as_column(), (*row, 0)) for end in layer.masking[1:3])
    own = [s.named(least(member + i, vectors - 1)) for i in range(0, vectors, team)]
    mean = _WeightedMean(s, len(own))
    s.declarations.append("var<workgroup> scores: array<f32, SIZE>;")
    s.shared_bytes += 4

    # Every thread has to reach the barriers, so hidden keys are skipped between them.
    with s.loop(blocks) as block:
        start = s.named((part * s.size(blocks) + block) * team)
        key = s.named(start + member)
        with s.when(f"{key} >= {first}", f"{key} <= {last}"):
            s.line(f"scores[local] = {_score(s, layer, view, row, key)};")
        s.line("workgroupBarrier();")
        with s.when(f"{start + team} > {first}", f"{start} <= {last}"), s.loop(team) as other:
            key = s.named(start + other)
            with s.when(f"{key} >= {first}", f"{key} <= {last}"):
                values = [s.read(view(layer.values), (*row, key, quad)) for quad in own]
                mean.add(s.let(f"scores[i32(local) - member + {other}]"), "1.0", values)
        s.line("workgroupBarrier();")

    for i, (quad, total) in enumerate(zip(own, mean.sums, strict=True)):
        with s.when("is_real", f"{member + i * team} < {vectors}"):
            value = total if parts > 1 else s.let(f"{total} / {mean.total}")
            s.write(target, (part, *row, quad), value)
    if parts > 1:
        with s.when(s.is_leader):
            s.write(target, (part, *row, vectors), f"vec4f({mean.peak}, {mean.total}, 0, 0)")


def merge(s: Shader, parts: View, results: View) -> None:
    """Joins the partial sums that `attention` wrote."""
    *rows, width = results.shape
    *row, quad = s.threads([*rows, quads(width)])
    mean = _WeightedMean(s, 1)
    with s.loop(parts.shape[0]) as part:
        state = s.read(parts, (part, *row, quads(width)))
        mean.add(f"{state}.x", f"{state}.y", [s.read(parts, (part, *row, quad))])
    s.write(results, (*row, quad), s.let(f"{mean.sums[0]} / {mean.total}"))


class _WeightedMean:
    """Sums weighted by exp(score - peak), where the peak is the greatest score so far."""

    def __init__(self, s: Shader, vectors: int) -> None:
        # The peak starts finite, so that a score of -inf gets the weight 0 and not NaN.
        self._s, self.peak, self.total = s, s.var("-0x1.fffffep127f"), s.var("0f")
        self.sums = [s.var("vec4f()") for _ in range(vectors)]

    def add(self, score: str, count: str, values: Sequence[str]) -> None:
        s = self._s
        peak = s.let(f"max({self.peak}, {score})")
        old, new = s.let(f"exp({self.peak} - {peak})"), s.let(f"exp({score} - {peak})")
        for total, term in zip((self.total, *self.sums), (count, *values), strict=True):
            s.line(f"{total} = {total} * {old} + {term} * {new};")
        s.line(f"{self.peak} = {peak};")


def _score(
    s: Shader, layer: Attention, view: Callable[[Operand], View], row: Sequence[Int], key: Int
) -> str:
    depth, products = layer.queries.shape[-1], s.var("vec4f()")
    with s.loop(quads(depth)) as step:
        a = s.read(view(layer.queries), (*row, step))
        b = s.read(view(layer.keys), (*row, key, step))
        s.line(f"{products} += {within_axis(s, f'{a} * {b}', step, depth, 'vec4f()')};")
    scores = s.let(f"{across_lanes(s, 'sum', products)} * {s.number(layer.scale)}")
    if layer.cap is not None:
        scores = s.let(f"held_tanh({scores}) * {s.number(layer.cap)}")
    if not layer.masking:
        return f"{scores}.x"
    amount = s.read_one(view(layer.masking.amounts), (*row, key))
    if layer.masking.replaces:
        return f"select({scores}.x, {amount}, {amount} != 0)"
    return f"{scores}.x + {amount}"


def _team_size(layer: Attention) -> int:
    vectors = quads(layer.results.shape[-1])
    return min(max(1 << (vectors - 1).bit_length(), _LEAST_IN_A_TEAM), MOST_IN_A_TEAM)
