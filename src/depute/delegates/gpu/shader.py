"""A whole compute shader: a routine, with its reads and writes of views.

A value is the name of a vector of four neighbours along a view's last axis. So in a place, the last
coordinate counts such quads.
"""

import re
from collections.abc import Collection, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from depute.delegates.gpu.index import Index, Int, least, offset, quads
from depute.delegates.gpu.routine import Routine
from depute.delegates.gpu.view import FLOAT16, Buffer, View

Place = Sequence[Int]
# The types that WGSL lacks, which have a `one_` and a `four_` function.
_PACKED = ("int8", "uint8", "int16", "bool")


class Slot(NamedTuple):
    buffer: Buffer
    element: str
    is_written: bool


class Shader(Routine):
    def __init__(self, is_compact: bool) -> None:
        super().__init__(is_compact)
        # Slot i is bound at i + 1. At 0 is a uniform buffer with `numbers`.
        self.slots: list[Slot] = []
        self._tables: dict[int, View] = {}

    @property
    def written(self) -> tuple[bool, ...]:
        return tuple(slot.is_written for slot in self.slots)

    def text(self, size: int = 0, columns: int = 0, fixed: Collection[int] = ()) -> str:
        """For workgroups of `size` in rows of `columns`, with the `fixed` sizes written in."""
        body = "\n".join([*self.declarations, _MAIN, *self.statements(fixed), "}"])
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
        return "\n".join([*head, *bindings, *_used_by(body), body])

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
        elif view.dtype.name in _PACKED:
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
        shift = divmod(view.shift, unit)[0]
        if not view.start:
            return shift
        return Index(self.number(view.start // unit, "i32", (view.buffer, "start"))) + shift

    def _lanes(self, view: View, quad: Int) -> list[Int]:
        size = view.shape[-1]
        lanes = [quad * 4 + lane for lane in range(4)]
        return [least(at, size - 1) if i >= size % 4 > 0 else at for i, at in enumerate(lanes)]

    def _element(self, view: View, at: Int) -> str:
        if view.dtype.itemsize == 8:
            return f"held_int64({self.array(view.buffer, 'vec2i')}[{at}])"
        if view.dtype.name not in _PACKED:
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


def _used_by(code: str) -> list[str]:
    """The functions of `functions.wgsl` that the code calls. A shader gets no others."""
    called = [text for name, text in _library().items() if f"{name}(" in code]
    needed = [text for function in called for text in _used_by(function.partition("{")[2])]
    return list(dict.fromkeys([*needed, *called]))


@cache
def _library() -> dict[str, str]:
    source = (files("depute.delegates.gpu") / "functions.wgsl").read_text()
    return {found[1]: found[0] for found in re.finditer(r"^fn (\w+).*?^}", source, re.M | re.S)}
