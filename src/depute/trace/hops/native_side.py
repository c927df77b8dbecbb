"""Follows natives and `loadLibrary` calls to a library or a CMake target, and so to an engine."""

from pathlib import Path

from depute.trace.engines import Engine, built_as, engines, matches, owner
from depute.trace.formats.cpp import CppFile
from depute.trace.formats.records import Code
from depute.trace.gathering import Gathered
from depute.trace.hops.jni import Binder
from depute.trace.hops.libraries import Libraries
from depute.trace.project.cmake import Target
from depute.trace.report import Evidence, Load, Native


class NativeSide:
    def __init__(self, found: Gathered, libraries: Libraries) -> None:
        self._found, self._libraries = found, libraries
        self._targets = [target for each in found.layouts for target in each.native.targets]
        self._paths = {read.file: path for path, read in found.cpp.items()}
        self._uses = found.cpp_calls
        self.natives: dict[Code, list[Native]] = {}
        self.loads: dict[Code, list[Load]] = {}
        self.engines: dict[int, list[Engine]] = {}  # behind each of those, by its id

    def bind(self, code: list[Code], engine_cpp: list[CppFile]) -> None:
        binder = Binder(self._libraries.elves, [*self._found.cpp.values(), *engine_cpp])
        seen = set[tuple]()  # a class may be there as source and compiled, or in two versions
        for each in code:
            self.loads[each] = [self._load(each, load.name, load.line) for load in each.loads]
            fresh = [m for m in each.natives if (m.owner, m.name, m.parameters) not in seen]
            seen.update((m.owner, m.name, m.parameters) for m in fresh)
            self.natives[each] = [binder.bind(method, each) for method in fresh]
        for each, natives in self.natives.items():
            for native in natives:
                self._complete(native, each)

    def uses_in_cpp(self) -> dict[Engine, list[Evidence]]:
        """Returns the places where the C++ that is built names each engine."""
        built = {path for target in self._targets for path in target.sources}
        bound = {self._paths.get(n.function_file or "") for ns in self.natives.values() for n in ns}
        uses: dict[Engine, list[Evidence]] = {}
        for path in (each for each in self._uses if each in built or each in bound):
            for engine, evidence in self._uses[path].items():
                uses.setdefault(engine, []).append(evidence)
        return uses

    def links(self) -> set[str]:
        return {name for target in self._targets for name in target.links}

    def _load(self, code: Code, name: str, line: int | None) -> Load:
        load = Load(f"lib{name}.so", code.file, line)
        elves = self._libraries.called(load.library)
        target = next((t for t in self._targets if t.name == name and t.is_shared), None)
        load.found, load.built_by = bool(elves), target.declared if target else None
        behind = [engine for elf in elves for engine in self._libraries.engines_behind(elf)]
        if target:
            behind += self._behind(target)
        elif not elves:
            behind += [engine for engine in engines() if matches(name, engine.libraries)]
        self._record(load, code, behind)
        return load

    def _complete(self, native: Native, code: Code) -> None:
        loaded = [each.library for each in self.loads[code]]
        path = self._paths.get(native.function_file or "")
        targets = [t for t in self._targets if t.is_shared and path in self._sources(t)]
        targets = [t for t in targets if f"lib{t.name}.so" in loaded] or targets
        behind: list[Engine] = []
        if native.library:
            elves = self._libraries.called(native.library)
            behind = [engine for elf in elves for engine in self._libraries.engines_behind(elf)]
        elif targets:
            native.library, behind = f"lib{targets[0].name}.so", self._behind(targets[0])
            native.note = f"also in {len(targets) - 1} other libraries" if targets[1:] else None
        elif native.bound:
            behind = [*self._uses[path]] if path else []
            native.library = next(iter(loaded or self._loaded_by_engine(code)), None)
            if path and self._targets:
                native.basis, native.note = "inferred", "no target was seen to compile that file"
        else:
            behind = [engine for each in self.loads[code] for engine in self.engines[id(each)]]
            absent = [
                each.library for each in self.loads[code] if not each.found and not each.built_by
            ]
            has_any = self._libraries.elves or self._found.cpp
            cause = "nothing here defines it" if has_any else "there is no library to look in"
            native.note = native.note or (f"{absent[0]} is not here" if absent else cause)
        self._record(native, code, behind)

    def _loaded_by_engine(self, code: Code) -> list[str]:
        engine = owner(code.package)
        own = (
            loads for each, loads in self.loads.items() if engine and owner(each.package) is engine
        )
        names = {load.library for loads in own for load in loads}
        return [*names] if len(names) == 1 else []

    def _record(self, item: Native | Load, code: Code, behind: list[Engine]) -> None:
        first = owner(code.package) if not behind or self._found.engine_owning(code) else None
        self.engines[id(item)] = list(dict.fromkeys(filter(None, [first, *behind])))
        item.engine = next((engine.name for engine in self.engines[id(item)]), None)

    def _linked(self, target: Target) -> list[Target]:
        reached = [target]
        for each in reached:
            reached += [other for other in dict.fromkeys(each.linked) if other not in reached]
        return reached

    def _sources(self, target: Target) -> set[Path]:
        own = (each for each in self._linked(target) if each is target or not each.is_shared)
        return {path for each in own for path in each.sources}

    def _behind(self, target: Target) -> list[Engine]:
        """Returns the engines that a target's C++ names. Linking counts only if none was read."""
        sources = {path for each in self._linked(target) for path in each.sources}
        named = [engine for path in sorted(sources) for engine in self._uses.get(path, ())]
        if named or sources & self._uses.keys():
            return named
        return list(filter(None, (built_as(name) for name in target.links)))
