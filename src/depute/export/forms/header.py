"""The C header of a library."""

from collections.abc import Sequence

from depute.export.forms.package import Build, End, filled
from depute.library.graphs.options import type_code

_USUAL_TYPES = "FLOAT32", "INT32", "UINT8", "INT64", "BOOL", "INT16", "INT8"


def header(build: Build) -> str:
    name, parts = build.contents.name, []
    if build.contents.standalone:
        inputs, outputs = build.ends()
        types = sorted({end.type for end in (*inputs, *outputs)} | {*_USUAL_TYPES}, key=type_code)
        standalone = filled(
            "standalone.h",
            name,
            types=",\n".join(f"  {name.upper()}_{kind} = {type_code(kind)}" for kind in types),
            rank=max([1, *(len(end.shape) for end in (*inputs, *outputs))]),
            inputs=_table(name, "input", inputs),
            outputs=_table(name, "output", outputs),
        )
        parts.append(standalone)
    if build.contents.delegated:
        parts.append(filled("delegate.h", name))
    return filled("library.h", name, parts="\n".join(parts))


def _table(name: str, role: str, ends: Sequence[End]) -> str:
    prefix = f"{name}_{role}".upper()
    rows = [
        f"  {{{_quoted(end.name)}, {_quoted(end.signature_name)}, {name.upper()}_{end.type}, "
        f"{len(end.shape)}, {{{', '.join(map(str, end.shape or [0]))}}}, {end.bytes}, "
        f"{end.scale:.9e}f, {end.zero_point}}},"
        for end in ends
    ] or [f'  {{"", "", {name.upper()}_FLOAT32, 0, {{0}}, 0, 0, 0}}, /* C has no empty array */']
    return "\n".join(
        [
            f"#define {prefix}_COUNT {len(ends)}",
            *(f"#define {prefix}_{i}_BYTES {end.bytes}" for i, end in enumerate(ends)),
            f"static const {name}_tensor {name}_{role}s[] = {{",
            *rows,
            "};",
        ]
    )


def _quoted(text: str) -> str:
    """A name is the model's own text, so all but plain characters are escaped."""
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in text.encode())
    return f'"{"".join(plain)}"'
