"""Builds the body of a compute shader: its statements, numbers, loops and threads."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from depute.delegates.gpu.index import Index, Int, least

# With fewer threads than this, much of a large GPU would be idle.
ENOUGH_THREADS = 4096
MOST_IN_A_TEAM, _LEAST_TERMS_EACH = 64, 8
# Each size of team is another shader to compile, which a quick start can afford only for so few.
_FEW_UNITS = 512
# The number of the pass, in a shader that is part of a loop.
PASS = Index("i32(numbers[0].x)")


class Routine:
    """Scales and offsets are data, not code, so that layers of one shape share a pipeline.

    One that `is_compact` is for a quick start. It is short, and layers of many shapes share it.
    """

    def __init__(self, is_compact: bool) -> None:
        self.is_compact = is_compact
        self.numbers = [0]
        # Which of `numbers` are sizes. A pipeline may have them as constants.
        self.sizes: list[int] = []
        self.declarations: list[str] = []
        self.count = self.team = 1
        # The passes of all the loops that one thread runs, and each thread's shared bytes.
        self.trips = self.shared_bytes = 0
        self._lines: list[str] = []
        self._repeats = 1
        self._positions: dict[Hashable, int] = {}

    def statements(self, fixed: Collection[int]) -> list[str]:
        sizes = (
            f"const size{i} = {np.uint32(self.numbers[i]).view(np.int32)};"
            if i in fixed
            else f"let size{i} = {_number(i, 'i32')};"
            for i in self.sizes
        )
        return [*sizes, *self._lines]

    # Statements

    def line(self, text: str) -> None:
        self._lines.append(text)

    def let(self, value: str, keyword: str = "let") -> str:
        name = f"v{len(self._lines)}"
        self.line(f"{keyword} {name} = {value};")
        return name

    def var(self, value: str) -> str:
        return self.let(value, "var")

    def named(self, index: Int) -> Int:
        return index if isinstance(index, int) else Index(self.let(index.text))

    def number(self, value: float, kind: str = "f32", key: Hashable = None) -> str:
        """Numbers with one `key` are equal in every layer, and are stored once."""
        return _number(self._position(value, kind, key), kind)

    def size(self, value: int, key: Hashable = None) -> Index:
        """A count or a stride that other layers with this shader may have otherwise."""
        if (position := self._position(value, "i32", key)) not in self.sizes:
            self.sizes.append(position)
        return Index(f"size{position}")

    def _position(self, value: float, kind: str, key: Hashable) -> int:
        key = object() if key is None else (key, value)
        if key not in self._positions:
            bits = np.array(value, np.float32 if kind == "f32" else np.int32).view(np.uint32)
            self._positions[key] = len(self.numbers)
            self.numbers.append(int(bits))
        return self._positions[key]

    @contextmanager
    def when(self, *conditions: str | None) -> Iterator[None]:
        condition = " && ".join(filter(None, conditions))
        self.line(f"if {condition} {{" if condition else "{")
        yield
        self.line("}")

    @contextmanager
    def loop(self, count: int) -> Iterator[Int]:
        if count == 1:
            yield 0
            return
        with self._for("0", count, 1) as index:
            yield index

    @contextmanager
    def shared_loop(self, count: int) -> Iterator[Int]:
        """Each member of a team makes its part of the passes, which may be none."""
        with self._for("member", count, self.team) if self.team > 1 else self.loop(count) as index:
            yield index

    @contextmanager
    def _for(self, first: str, count: int, step: int) -> Iterator[Index]:
        name, outer = f"n{len(self._lines)}", self._repeats
        self.trips += outer * (-(-count // step) + 1)
        self._repeats *= -(-count // step)
        # A driver unrolls a loop whose count it knows, and then takes much longer to compile.
        limit = self.number(count, "i32") if self.is_compact else count
        self.line(f"for (var {name} = {first}; {name} < {limit}; {name} += {step}) {{")
        yield Index(name)
        self.line("}")
        self._repeats = outer

    # Threads

    def team_for(self, units: int, terms: int) -> int:
        """How many threads should share the terms of each unit's sum."""
        if self.is_compact and units >= _FEW_UNITS:
            return 1
        wanted = min(ENOUGH_THREADS // units, terms // _LEAST_TERMS_EACH, MOST_IN_A_TEAM)
        return 1 << max(wanted.bit_length() - 1, 0)

    def threads(self, grid: Sequence[int], team: int = 1, along: bool = False) -> list[Int]:
        """Gives each point of the grid a team of threads, and returns this thread's point.

        Neighbouring threads differ in the last coordinate or, with `along`, are of one team. They
        should read neighbouring memory.
        """
        self.count, self.team = math.prod(grid) * team, team
        units = self.size(math.prod(grid))
        if team == 1:
            self.line(f"if first + local >= u32({units}) {{ return; }}")
            return self._divided(grid, Index("i32(first + local)"))
        # Spare threads repeat the last point, since every thread has to reach a barrier.
        self.line(f"const TEAMS = SIZE / {team}u;")
        own, member = (f"/ {team}u", f"% {team}u") if along else ("% TEAMS", "/ TEAMS")
        self.line(f"let member = i32(local {member});")
        self.line(f"let unit = i32(first / {team}u + local {own});")
        self.line(f"let apart = {'1u' if along else 'TEAMS'};")
        self.line(f"let is_real = unit < {units};")
        return self._divided(grid, least(Index("unit"), units - 1))

    def unravel(self, shape: Sequence[int], index: Int) -> list[Int]:
        ones = next((axis for axis, size in enumerate(shape) if size > 1), len(shape) - 1)
        return [*[0] * ones, *self._divided(shape[ones:], index)]

    def _divided(self, shape: Sequence[int], index: Int) -> list[Int]:
        inner: list[Int] = []
        for axis, size in reversed([*enumerate(shape)][1:]):
            if size > 1 and isinstance(index, Index):
                index, coordinate = divmod(index, self.size(size, (*shape, axis)))
                index = self.named(index)
            else:
                index, coordinate = divmod(index, size)
            inner.append(self.named(coordinate))
        return [self.named(index), *reversed(inner)]

    def combine(self, totals: Sequence[str], kind: str, join: Callable[[str, str], str]) -> None:
        """Leaves each variable with the total of the whole team, added up in a fixed order."""
        if self.team == 1:
            return
        parts = f"parts{len(self.declarations)}"
        self.declarations.append(f"var<workgroup> {parts}: array<{kind}, SIZE * {len(totals)}u>;")
        self.shared_bytes += 16 * len(totals)
        for i, total in enumerate(totals):
            self.line(f"{parts}[SIZE * {i}u + local] = {total};")
        self.line("workgroupBarrier();")
        leader = self.let("local - u32(member) * apart")
        for i, total in enumerate(totals):
            self.line(f"{total} = {parts}[SIZE * {i}u + {leader}];")
        with self._for("1", self.team, 1) as other:
            for i, total in enumerate(totals):
                part = f"{parts}[SIZE * {i}u + {leader} + u32({other}) * apart]"
                self.line(f"{total} = {join(total, part)};")

    @property
    def is_leader(self) -> str | None:
        """Holds for one thread at each point of the grid."""
        return "is_real && member == 0" if self.team > 1 else None


def _number(position: int, kind: str) -> str:
    return f"bitcast<{kind}>(numbers[{position // 4}][{position % 4}])"
