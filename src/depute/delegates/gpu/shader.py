"""A compute shader in the making: its threads, its loops, and its reads and writes of views.

A value is the name of a vector of four neighbours along a view's last axis. So in a place, the last
coordinate counts such quads.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from depute.delegates.gpu import functions
from depute.delegates.gpu.index import Index, Int, least, offset, quads
from depute.delegates.gpu.view import FLOAT16, Buffer, View

Place = Sequence[Int]

# With fewer threads than this, much of a large GPU would be idle.
ENOUGH_THREADS = 4096
MOST_IN_A_TEAM, _LEAST_TERMS_EACH = 64, 8
# Each size of team is another shader to compile, which a quick start can afford only for so few.
_FEW_UNITS = 512
# The number of the pass, in a shader that is part of a loop.
PASS = Index("i32(numbers[0].x)")


class Slot(NamedTuple):
    buffer: Buffer
    element: str
    is_written: bool


class Shader:
    """Scales and offsets are data, not code, so that layers of one shape share a pipeline.

    One that `is_compact` is for a quick start. It is short, and layers of many shapes share it.
    """

    def __init__(self, is_compact: bool) -> None:
        self.is_compact = is_compact
        # Slot i is bound at i + 1. At 0 is a uniform buffer with `numbers`.
        self.slots: list[Slot] = []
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
        self._tables: dict[int, View] = {}

    @property
    def written(self) -> tuple[bool, ...]:
        return tuple(slot.is_written for slot in self.slots)

    def text(self, size: int = 0, columns: int = 0, fixed: Collection[int] = ()) -> str:
        """For workgroups of `size` in rows of `columns`, with the `fixed` sizes written in."""
        sizes = (
            f"const size{i} = {np.uint32(self.numbers[i]).view(np.int32)};"
            if i in fixed
            else f"let size{i} = {_number(i, 'i32')};"
            for i in self.sizes
        )
        body = "\n".join([*self.declarations, _MAIN, *sizes, *self._lines, "}"])
        bindings = (
            f"@group(0) @binding({i + 1}) var<storage, {'read_write' if is_written else 'read'}> "
            f"buffer{i}: array<{element}>;"
            for i, (_, element, is_written) in enumerate(self.slots)
        )
        count = quads(len(self.numbers))
        head = [
            *(["enable f16;"] if any("f16" in slot.element for slot in self.slots) else []),
            f"const SIZE = {size}u;\nconst COLUMNS = {columns}u;",
            f"@group(0) @binding(0) var<uniform> numbers: array<vec4u, {count}>;",
        ]
        return "\n".join([*head, *bindings, *functions.used_by(body), body])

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

    # Memory

    def array(self, buffer: Buffer, element: str, is_written: bool = False) -> str:
        if (slot := Slot(buffer, element, is_written)) not in self.slots:
            self.slots.append(slot)
        return f"buffer{self.slots.index(slot)}"

    def read(self, view: View, place: Place, in_halves: bool = False) -> str:
        """Stored values less their zero. Lanes past the end of the axis repeat its last element."""
        kind = "vec4h" if in_halves else kind_of(view)
        if view.strides[-1] == 0 or view.shape[-1] == 1:
            found = f"vec4({self._element(view, self._start(view, place))})"
        elif not view.is_aligned:
            start, lanes = self.named(self._start(view, place)), self._lanes(view, place[-1])
            each = (self._element(view, start + lane * view.strides[-1]) for lane in lanes)
            found = f"vec4({', '.join(each)})"
        elif view.dtype.name in functions.PACKED:
            words = self.array(view.buffer, "u32" if view.dtype.itemsize == 1 else "vec2u")
            found = f"four_{view.dtype.name}({words}[{self._quad(view, place)}])"
        else:
            found = (
                f"{self.array(view.buffer, f'vec4<{_scalar(view)}>')}[{self._quad(view, place)}]"
            )
        return self._centred(view, f"{kind}({found})")

    def read_one(self, view: View, coordinates: Sequence[Int]) -> str:
        found = self._element(
            view, self._start(view, coordinates) + coordinates[-1] * view.strides[-1]
        )
        return self._centred(view, f"{'i32' if view.is_integer else 'f32'}({found})")

    def look_up(self, table: np.ndarray, indices: str) -> str:
        view = self._tables.setdefault(id(table), View.of(table))
        each = (self._element(view, Index(f"{indices}[{lane}]")) for lane in range(4))
        return self.let(f"vec4({', '.join(each)})")

    def write(self, view: View, place: Place, value: str) -> None:
        if view.dtype == FLOAT16:  # a conversion that overflows may give anything
            is_large = f"abs({value}) > vec4f(65504)"
            value = self.let(f"vec4h(select({value}, sign({value}) * 65504, {is_large}))")
        if view.is_aligned:
            array = self.array(view.buffer, f"vec4<{_scalar(view)}>", is_written=True)
            self.line(f"{array}[{self._quad(view, place)}] = {value};")
            return
        array, size = self.array(view.buffer, _scalar(view), is_written=True), view.shape[-1]
        start = self.named(self._start(view, place))
        for lane in range(min(size, 4)):
            position = place[-1] * 4 + lane
            with self.when(f"{position} < {size}" if lane >= size % 4 > 0 else None):
                self.line(f"{array}[{start + position * view.strides[-1]}] = {value}[{lane}];")

    def _start(self, view: View, place: Place) -> Int:
        """Of the row that the place lies in."""
        return offset(place[:-1], self._strides(view, 1)) + self._origin(view, 1)

    def _quad(self, view: View, place: Place) -> Int:
        return offset(place[:-1], self._strides(view, 4)) + place[-1] + self._origin(view, 4)

    def _strides(self, view: View, unit: int) -> list[Int]:
        """Of the outer axes."""
        axes = enumerate(zip(view.shape[:-1], view.strides, strict=False))
        return [
            self.size(stride // unit, (view.buffer, axis)) if size > 1 and stride else 0
            for axis, (size, stride) in axes
        ]

    def _origin(self, view: View, unit: int) -> Int:
        start = (
            Index(self.number(view.start // unit, "i32", (view.buffer, "start")))
            if view.start
            else 0
        )
        return start + divmod(view.shift, unit)[0]

    def _lanes(self, view: View, quad: Int) -> list[Int]:
        size = view.shape[-1]
        lanes = [quad * 4 + lane for lane in range(4)]
        return [least(at, size - 1) if i >= size % 4 > 0 else at for i, at in enumerate(lanes)]

    def _element(self, view: View, at: Int) -> str:
        if view.dtype.itemsize == 8:
            return f"held_int64({self.array(view.buffer, 'vec2i')}[{at}])"
        if view.dtype.name not in functions.PACKED:
            return f"{self.array(view.buffer, _scalar(view))}[{at}]"
        word, part = divmod(self.named(at), 4 // view.dtype.itemsize)
        return f"one_{view.dtype.name}({self.array(view.buffer, 'u32')}[{word}], {part})"

    def _centred(self, view: View, found: str) -> str:
        return self.let(
            f"{found} - {self.number(view.zero, key=(view.buffer, 'zero'))}" if view.zero else found
        )


_MAIN = """@compute @workgroup_size(SIZE)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) local: u32) {
let first = (workgroup.y * COLUMNS + workgroup.x) * SIZE;"""


def kind_of(view: View) -> str:
    return "vec4i" if view.is_integer else "vec4f"


def _scalar(view: View) -> str:
    return f"{view.dtype.kind}{view.dtype.itemsize * 8}"


def _number(position: int, kind: str) -> str:
    return f"bitcast<{kind}>(numbers[{position // 4}][{position % 4}])"
