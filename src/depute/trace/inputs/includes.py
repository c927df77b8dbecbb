"""Which engines a C or C++ file calls, by what it includes and names."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

from depute.trace.engines import Engine, engines, search
from depute.trace.formats import cpp
from depute.trace.inputs.folders import Tree
from depute.trace.report import Evidence

_NOT_CODE = re.compile(
    r'(include[ \t]*"[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|\'"\'', re.DOTALL
)
_NAME = re.compile(r"(?<=namespace )\w+|\b\w+(?=::|\()")
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*["<]([^">\n]+)')
# An engine may have its own file of such a name, in a folder that is not searched.
_STANDARD = {
    f"{name}.h"
    for name in """assert complex ctype endian errno error float inttypes jni limits locale malloc
    math memory signal stddef stdint stdio stdlib string time unistd""".split()
}


class Includes:
    def __init__(self, tree: Tree, files: list[Path]) -> None:
        self._tree, self._scan = tree, cache(self._read)
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path in files:
            self._by_name[path.name].append(path)

    def engines_called_by(self, source: Path) -> dict[Engine, Evidence]:
        """Returns the engines that a file names, or else those that its headers name."""
        found, included = self._scan(source)
        found, seen = dict(found), {source}
        waiting = [] if found else [(each, each) for each in included]
        for (header, _), (first, line) in waiting:
            if header not in seen:
                seen.add(header)
                named, included = self._scan(header)
                waiting += [] if named else [(each, (first, line)) for each in included]
                for engine, evidence in named.items():
                    what = f"{evidence.what}, through {first.name}"
                    file = self._tree.label(source)
                    found.setdefault(engine, replace(evidence, what=what, file=file, line=line))
        return found

    def _read(self, path: Path) -> tuple[dict[Engine, Evidence], list[tuple[Path, int]]]:
        text = cpp.without_dead_code(self._tree.text(path)) if path.suffix in cpp.SUFFIXES else ""
        text = _NOT_CODE.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
        lines = enumerate(text.split("\n"), 1)
        included = {
            m[1]: n for n, line in lines if "include" in line and (m := _INCLUDE.search(line))
        }
        names = "\n".join(["", *included, *sorted(set(_NAME.findall(text))), ""])
        found = {}
        for engine in engines():
            if name := search(engine.cpp_names, names):
                what = f"{'includes' if name in included else 'uses'} {name}"
                line = included.get(name) or text.count("\n", 0, text.find(name)) + 1
                found[engine] = Evidence(what, self._tree.label(path), line)
        own = {name: line for name, line in included.items() if name not in _STANDARD}
        return found, [(header, own[name]) for name in own if (header := self._header(path, name))]

    def _header(self, source: Path, name: str) -> Path | None:
        """Returns the nearest file of that name, since the compiler's search path is not known."""
        ending = Path(*(part for part in Path(name).parts if part != ".."))
        fits = (p for p in self._by_name.get(ending.name, []) if str(p).endswith(str(ending)))
        around = {*source.parents}
        return max(fits, key=lambda p: (len({*p.parents} & around), -len(p.parts)), default=None)
